/* The files of docker/templates, inside dtrain. */
    .section .note.GNU-stack, "", %progbits
    .section .rodata
    .macro template name, file
    .globl template_\name
template_\name:
    .incbin "\file"
    .byte 0
    .endm
    template dockerfile, Dockerfile
    template dockerignore, dockerignore
    template job_file, dtrain.yaml
    template opctl_file, train.yaml
    .irp name, pytorch, tensorflow, horovod_pytorch, horovod_tensorflow, dask, ray
    template \name, train_\name\().py
    .endr
