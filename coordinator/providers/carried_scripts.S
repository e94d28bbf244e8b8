/* The scripts that run at a provider, as C strings. */
#ifdef __APPLE__
#define SYMBOL(name) _##name
    .const
#else
#define SYMBOL(name) name
    .section .note.GNU-stack, "", %progbits
    .section .rodata
#endif
    .globl SYMBOL(slurm_batch_script), SYMBOL(ray_driver_script), SYMBOL(watchdog_script)
SYMBOL(slurm_batch_script):
    .incbin "coordinator/providers/slurm/batch.sh"
    .byte 0
SYMBOL(ray_driver_script):
    .incbin "coordinator/providers/ray/driver.py"
    .byte 0
SYMBOL(watchdog_script):
    .incbin "coordinator/providers/watchdog.sh"
    .byte 0
