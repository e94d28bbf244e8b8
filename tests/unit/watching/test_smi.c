#include "tests/unit/unit.h"

#include <math.h>

#include "agent/gpu/share.h"
#include "common/env.h"

#define QUIET ", 0x0000000000000001, 0x0000000000000001, 0, No, No, No, None, 8, 16, 41, "

TEST(odd_values_are_unknown_and_never_zero)
{
    struct gpu_list list = smi_parse(
        &pool, SMI_ALL_FIELDS,
        "0, GPU-a, 24564, 10, 99, 60, 301.5, 450.00" QUIET "RTX 4090, Founders\r\n"
        "WARNING: infoROM is corrupted\n"
        "1, GPU-b, 24564, [N/A], 4294967295, N/A, [Not Supported], [Unknown Error]" QUIET "X\n");
    assert_int_equal(list.count, 2);
    assert_string_equal(list.gpus[0]->name, "RTX 4090, Founders");
    assert_true(list.gpus[0]->power_w == 301.5 && list.gpus[0]->utilization == 99);
    assert_true(list.gpus[0]->pcie_width == 8 && list.gpus[0]->pcie_full_width == 16);
    assert_true(list.gpus[0]->memory_utilization == 41);
    const Dt__Gpu *odd = list.gpus[1];
    assert_true(isnan(odd->memory_used_mib) && isnan(odd->utilization) &&
                isnan(odd->temperature_c) && isnan(odd->power_w) && isnan(odd->power_limit_w));
    assert_string_equal(odd->health, "ok");
    assert_contains(list.error, "infoROM");
}

TEST(health_follows_the_worst_sign)
{
    static const char *const cases[][2] = {
        {"0x4, [N/A], 0, No, No, No, None", "ok"},
        {"[N/A], 0x40, 0, No, No, No, None", "throttled"},
        {"0x40, 0x40, 2, No, No, No, None", "degraded"},
        {"0x0, 0x0, 0, Yes, No, No, None", "degraded"},
        {"0x0, 0x0, 2, No, Yes, No, None", "failed"},
        {"0x0, 0x0, 0, No, No, No, Reset", "failed"},
        {"[GPU is lost], 0x0, 0, No, No, No, None", "failed"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *row =
            pool_printf(&pool, "0, GPU-a, 1, 1, 1, 1, 1, 1, %s, [N/A], 16, 0, X", cases[i][0]);
        assert_string_equal(smi_parse(&pool, SMI_ALL_FIELDS, row).gpus[0]->health, cases[i][1]);
    }
}

TEST(a_field_that_the_driver_lacks_is_dropped)
{
    uint32_t fields = smi_fewer_fields(
        SMI_ALL_FIELDS, "Field \"gpu_recovery_action\" is not a valid field to query.\n");
    assert_null(strstr(smi_query_argument(&pool, fields), "gpu_recovery_action"));
    assert_contains(smi_query_argument(&pool, fields), "temperature.gpu");
    assert_int_equal(smi_fewer_fields(fields, "Failed to initialize NVML: Unknown Error"), fields);
}

static const char *share_of(size_t gpus, const char *visible, uint32_t index, uint32_t nodes)
{
    struct gpu_list list = {0};
    for (uint32_t i = 0; i < gpus; i++) {
        POOL_APPEND(&pool, list.gpus, list.count, gpu_new(&pool));
        list.gpus[i]->index = i;
        list.gpus[i]->uuid = pool_printf(&pool, "GPU-%u%u", i, i);
    }
    struct strings env = {0};
    if (visible)
        env_set(&pool, &env, "CUDA_VISIBLE_DEVICES", "%s", visible);
    gpu_share_apply(&pool, (struct gpu_share){index, nodes}, &list, &env);
    visible = env_get(&env, "CUDA_VISIBLE_DEVICES");
    return pool_printf(&pool, "%zu:%s", list.count, visible ? visible : "unset");
}

TEST(gpus_are_shared_out)
{
    assert_string_equal(share_of(4, NULL, 0, 1), "4:unset");
    assert_string_equal(share_of(5, NULL, 0, 2), "3:0,1,2");
    assert_string_equal(share_of(5, NULL, 1, 2), "2:3,4");
    assert_string_equal(share_of(1, NULL, 0, 2), "0:");
    assert_string_equal(share_of(4, "3,GPU-1", 1, 2), "1:GPU-1");
    assert_string_equal(share_of(4, "1,9,2", 0, 1), "1:1,9,2");
    assert_string_equal(share_of(4, "", 0, 1), "0:");
}

RUN_TESTS(CASE(odd_values_are_unknown_and_never_zero), CASE(health_follows_the_worst_sign),
          CASE(a_field_that_the_driver_lacks_is_dropped), CASE(gpus_are_shared_out))
