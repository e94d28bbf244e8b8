/* The batch script, as a C string. */
#include "common/embed.inc"
    embed_text SYMBOL(slurm_batch_script), batch.sh
