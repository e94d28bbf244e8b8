/* Which machine image to start. */
#include "coordinator/providers/aws/internal.h"

#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "coordinator/base/agent_binary.h"

#define PYTORCH_IMAGE                                                                              \
    "/aws/service/deeplearning/ami/x86_64/oss-nvidia-driver-gpu-pytorch-%s/latest/ami-id"
#define CHOOSE "--image [USER@]AMI, with an image's id or an SSM parameter"

/* Newest first, as a region may not have the newest yet. */
static const char *const pytorch_lines[] = {"2.13-ubuntu-26.04", "2.12-ubuntu-24.04",
                                            "2.10-ubuntu-24.04"};

static const char *read_parameter(struct pool *pool, const char *region, const char *name,
                                  struct dt_err *err)
{
    struct aws_call call = {pool, AWS_SSM, region, .action = "GetParameter"};
    AUTO(json_free) cJSON *body = cJSON_CreateObject();
    json_add_text(body, "Name", name);
    AUTO(json_free) cJSON *reply = aws_json(&call, body, err);
    return reply ? pool_string(pool, json_text(json_get(reply, "Parameter"), "Value", "")) : NULL;
}

static const char *find_default(struct pool *pool, const char *region, struct dt_err *err)
{
    for (size_t i = 0; i < COUNT_OF(pytorch_lines); i++) {
        const char *name = pool_printf(pool, PYTORCH_IMAGE, pytorch_lines[i]);
        const char *id = read_parameter(pool, region, name, err);
        if (id || err->code != DT_ENOTFOUND)
            return id;
    }
    return NULL;
}

static int describe(struct pool *pool, const char *region, struct aws_image *image,
                    struct dt_err *err)
{
    struct aws_call call = {pool, AWS_EC2, region, .action = "DescribeImages"};
    aws_set(&call, "ImageId.1=%s", image->id);
    const struct xml *reply = aws_query(&call, err), *found = xml_first(reply, "imagesSet");
    if (!found)
        return reply ? dt_fail(err, DT_ENOTFOUND, NULL, "it is not there") : -1;
    const char *processor = xml_text(found, "architecture");
    image->is_arm = text_equal(processor, "arm64");
    if (!agent_binary_for(image->is_arm ? PLATFORM_ARM : pool_printf(pool, "Linux %s", processor),
                          err))
        return -1;
    image->name = xml_text(found, "name");
    image->root_device = xml_text(found, "rootDeviceName");
    XML_EACH (disk, found, "blockDeviceMapping")
        if (text_equal(xml_text(disk, "deviceName"), image->root_device))
            image->least_disk_gb = strtod(xml_text(disk, "ebs/volumeSize"), NULL);
    bool is_amazons = strstr(image->name, "Amazon Linux") || text_after(image->name, "al20") ||
                      text_after(image->name, "amzn");
    if (!image->login)
        image->login = is_amazons ? "ec2-user" : "ubuntu";
    return 0;
}

int aws_image_find(struct pool *pool, const char *region, const char *chosen,
                   struct aws_image *image, struct dt_err *err)
{
    const char *at = chosen ? strchr(chosen, '@') : NULL, *name = at ? at + 1 : chosen;
    *image =
        (struct aws_image){.login = at ? pool_copy(pool, chosen, (size_t)(at - chosen)) : NULL};
    if ((at && !text_is_name(image->login, 32)) ||
        (name && *name && *name != '/' && !text_after(name, "ami-")))
        return dt_fail(err, DT_EUSAGE, CHOOSE, "'%s' is not a machine image of AWS", chosen);
    image->id = !name || !*name ? find_default(pool, region, err)
                : *name == '/'  ? read_parameter(pool, region, name, err)
                                : name;
    if (image->id && describe(pool, region, image, err) == 0)
        return 0;
    if (err->code == DT_ENOTFOUND) /* which to a renter would mean that another offer may do */
        dt_err_set(err, DT_EINVAL, CHOOSE "; an id is good in one region only", "%s", err->msg);
    return dt_wrap(err, "finding %s in %s", name && *name ? name : "the Deep Learning AMI", region);
}
