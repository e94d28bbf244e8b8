/* Regions and zones, and those that this laptop has rented in. */
#include "coordinator/providers/aws/internal.h"

#include <ctype.h>
#include <fcntl.h>
#include <regex.h>
#include <string.h>

#include "common/files.h"
#include "common/text.h"
#include "coordinator/base/home.h"

#define REGIONS_FOLDER "aws-regions"
#define CLUSTER_FILE "clusters/%s/aws.json"
#define EXAMPLES "--region us-east-1, or zones such as --region us-east-1a,us-east-1b"

static bool is_region_or_zone(const char *text)
{
    regex_t pattern;
    if (regcomp(&pattern, "^[a-z]{2}(-[a-z]+){1,2}-[0-9]+[a-z]?$", REG_EXTENDED | REG_NOSUB) != 0)
        return false;
    bool matches = regexec(&pattern, text, 0, NULL, 0) == 0;
    regfree(&pattern);
    return matches;
}

char *aws_region_of(struct pool *pool, const char *zone)
{
    size_t length = strlen(zone);
    return pool_copy(pool, zone, length - (length && isalpha((unsigned char)zone[length - 1])));
}

int aws_place_read(struct pool *pool, const char *text, struct aws_place *place, struct dt_err *err)
{
    AUTO(pool_free) struct pool secrets = {0};
    struct aws_profile profile = {0};
    if (!text && aws_profile_read(&secrets, &profile, err) < 0)
        return -1;
    *place = (struct aws_place){0};
    char *rest = pool_string(pool, text ? text : aws_region(&profile));
    for (char *name; (name = text_split(&rest, ','));) {
        if (!is_region_or_zone(name = text_trim(name)))
            return dt_fail(err, DT_EUSAGE, EXAMPLES, "%s'%s' is not an AWS region or zone",
                           text ? "" : "the configured region ", name);
        const char *region = aws_region_of(pool, name);
        if (place->region && !text_equal(place->region, region))
            return dt_fail(err, DT_EUSAGE, EXAMPLES, "a cluster is in one region, not in %s and %s",
                           place->region, region);
        if (text_after(region, "cn-") || text_after(region, "us-gov-"))
            return dt_fail(err, DT_EUNSUPPORTED, NULL, "dtrain cannot rent in China or GovCloud");
        place->region = region;
        if (!text_equal(name, region))
            strings_add(pool, &place->zones, name);
    }
    return 0;
}

bool aws_place_has(const struct aws_place *place, const char *zone)
{
    return !place->zones.count || strings_contain(&place->zones, zone);
}

/* A file for each region, so that two commands at once cannot lose one. */
int aws_remember(const char *region, const char *cluster, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_text(json, "region", region);
    if (json_save(home_path(&pool, REGIONS_FOLDER "/%s.json", region), json, err) < 0)
        return -1;
    return cluster ? json_save(home_path(&pool, CLUSTER_FILE, cluster), json, err) : 0;
}

int aws_forget(const char *region, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    return path_remove(home_path(&pool, REGIONS_FOLDER "/%s.json", region), err);
}

int aws_remembered(struct pool *pool, struct strings *regions, struct dt_err *err)
{
    struct strings files = {0};
    if (folder_list(pool, AT_FDCWD, home_path(pool, REGIONS_FOLDER), &files, err) < 0)
        return -1;
    for (size_t i = 0; i < files.count; i++) {
        const char *region = text_split(&files.items[i], '.');
        if (is_region_or_zone(region) && !strings_contain(regions, region))
            strings_add(pool, regions, region);
    }
    return 0;
}

const char *aws_cluster_region(struct pool *pool, const char *cluster)
{
    AUTO(json_free)
    cJSON *json = json_load(home_path(pool, CLUSTER_FILE, cluster), &(struct dt_err){0});
    return json_copy_text(pool, json, "region");
}
