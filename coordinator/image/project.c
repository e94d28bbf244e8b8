#include "coordinator/image/project.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "coordinator/image/image.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"

#define ARTIFACTS "oci_dist_training_artifacts"
#define PYTHON "python:3.11-slim"
#define PYTHON_FOR_HOROVOD "python:3.10" /* which has a compiler; Horovod has no wheels */
#define HOROVOD(with, packages)                                                                    \
    "pip install 'cmake<4' setuptools==69.5.1 wheel packaging " packages                           \
    " && HOROVOD_WITH_GLOO=1 "                                                                     \
    "HOROVOD_WITHOUT_MPI=1 HOROVOD_WITH_" with                                                     \
    "=1 pip install --no-build-isolation horovod==0.28.1"

extern const char template_dockerfile[], template_dockerignore[], template_job_file[],
    template_opctl_file[], template_pytorch[], template_tensorflow[], template_horovod_pytorch[],
    template_horovod_tensorflow[], template_dask[], template_ray[];

static const struct framework {
    const char *name, *script, *base, *module, *install;
} frameworks[] = {
    {"pytorch", template_pytorch, "pytorch/pytorch:2.13.0-cuda12.6-cudnn9-runtime", "torch",
     "pip install torch"},
    {"tensorflow", template_tensorflow, PYTHON, "tensorflow", "pip install 'tensorflow[and-cuda]'"},
    {"horovod-pytorch", template_horovod_pytorch, PYTHON_FOR_HOROVOD, "horovod.torch",
     HOROVOD("PYTORCH", "torch==2.0.0 'numpy<2'")},
    {"horovod-tensorflow", template_horovod_tensorflow, PYTHON_FOR_HOROVOD, "horovod.tensorflow",
     HOROVOD("TENSORFLOW", "tensorflow==2.13.1")},
    {"dask", template_dask, PYTHON, "distributed, numpy", "pip install dask distributed numpy"},
    {"ray", template_ray, PYTHON, "ray, numpy", "pip install 'ray[default]' numpy"},
};

static void fill_in(const char *text, const struct framework *framework, struct buf *out)
{
    const char *const blanks[][2] = {{"@FRAMEWORK@", framework->name},
                                     {"@BASE@", framework->base},
                                     {"@MODULE@", framework->module},
                                     {"@INSTALL@", framework->install}};
    while (*text) {
        size_t i = 0;
        while (i < COUNT_OF(blanks) && !text_after(text, blanks[i][0]))
            i++;
        bool is_blank = i < COUNT_OF(blanks);
        buf_add(out, is_blank ? blanks[i][1] : text, is_blank ? strlen(blanks[i][1]) : 1);
        text += is_blank ? strlen(blanks[i][0]) : 1;
    }
}

static int write_new(const char *path, const char *template, const struct framework *framework,
                     struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf text = {0};
    fill_in(template, framework, &text);
    if (folder_make(path_parent(&pool, path), 0777, err) < 0)
        return -1;
    AUTO(io_close) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0 ? errno != EEXIST : io_write_all(fd, text.data, text.len, NEVER) < 0)
        return dt_fail_errno(err, "cannot write %s", path);
    printf(fd < 0 ? "kept %s, which was there\n" : "wrote %s\n", path);
    return 0;
}

/* Oracle's guide to Horovod builds from these. Its base needs no other file for GPUs. */
static int write_guides_dockerfiles(struct pool *pool, const struct framework *framework,
                                    struct dt_err *err)
{
    static const char *const processors[] = {"cpu", "gpu"};
    const char *library = text_after(framework->name, "horovod-");
    for (size_t i = 0; library && i < COUNT_OF(processors); i++)
        if (write_new(pool_printf(pool, ARTIFACTS "/horovod/v1/docker/%s.%s.Dockerfile", library,
                                  processors[i]),
                      template_dockerfile, framework, err) < 0)
            return -1;
    return 0;
}

int project_write(const char *name, enum project_style style, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const struct framework *framework = frameworks;
    struct nearest nearest = {.typed = name};
    for (; framework < frameworks + COUNT_OF(frameworks) && !text_equal(framework->name, name);
         framework++)
        nearest_offer(&nearest, framework->name);
    if (framework == frameworks + COUNT_OF(frameworks))
        return dt_fail(err, DT_EUSAGE, nearest.best, "--framework is " FRAMEWORK_NAMES ", not '%s'",
                       name);
    bool is_ours = style == FOR_DTRAIN;
    const char *dockerfile =
        is_ours ? "Dockerfile" : pool_printf(&pool, ARTIFACTS "/%s/v1/Dockerfile", name);
    if (write_new("train.py", framework->script, framework, err) < 0 ||
        write_new(dockerfile, template_dockerfile, framework, err) < 0 ||
        (!is_ours && write_guides_dockerfiles(&pool, framework, err) < 0) ||
        write_new(".dockerignore", template_dockerignore, framework, err) < 0 ||
        write_new(is_ours ? "dtrain.yaml" : "train.yaml",
                  is_ours ? template_job_file : template_opctl_file, framework, err) < 0 ||
        image_write_agent(AGENT_FOR_IMAGES, err) < 0)
        return -1;
    fflush(stdout);
    if (is_ours)
        say("`dtrain launch --provider local` trains on this machine, `dtrain launch -b local` in "
            "containers, and `dtrain launch` on rented GPUs");
    else
        say("next: dtrain opctl run -f train.yaml -b local -df %s", dockerfile);
    return 0;
}
