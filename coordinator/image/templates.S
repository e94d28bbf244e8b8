/* The files of docker/templates, as C strings. */
#include "common/embed.inc"
    embed_text SYMBOL(template_dockerfile), Dockerfile
    embed_text SYMBOL(template_dockerignore), dockerignore
    embed_text SYMBOL(template_job_file), dtrain.yaml
    embed_text SYMBOL(template_opctl_file), train.yaml
    embed_text SYMBOL(template_pytorch), train_pytorch.py
    embed_text SYMBOL(template_tensorflow), train_tensorflow.py
    embed_text SYMBOL(template_horovod_pytorch), train_horovod_pytorch.py
    embed_text SYMBOL(template_horovod_tensorflow), train_horovod_tensorflow.py
    embed_text SYMBOL(template_dask), train_dask.py
    embed_text SYMBOL(template_ray), train_ray.py
