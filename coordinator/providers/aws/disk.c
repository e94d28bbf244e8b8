/* How fast a gp3 disk to buy. Its free rate takes 82 s over 10 GiB, of a warning's 120. */
#include "coordinator/providers/aws/internal.h"

#include <math.h>
#include <stdlib.h>

#define SAVING_S 60 /* to write all that the GPUs can hold */
#define MIB_A_MB (1e6 / (1 << 20))

enum {
    FREE_IOPS = 3000,
    IOPS_A_MIBPS = 4, /* the least that gp3 allows */
    IOPS_A_GB = 500,  /* and the most */
};

struct aws_disk aws_disk_for(const struct aws_order *order, const struct xml *type, double gb)
{
    double held_mib = strtod(xml_text(type, "gpuInfo/totalGpuMemoryInMiB"), NULL);
    double link =
        strtod(xml_text(type, "ebsInfo/ebsOptimizedInfo/maximumThroughputInMBps"), NULL) * MIB_A_MB;
    double wanted = order->throughput ? (double)order->throughput : fmin(held_mib / SAVING_S, link);
    double allowed = fmin(fmax(gb * IOPS_A_GB, FREE_IOPS) / IOPS_A_MIBPS, AWS_MOST_THROUGHPUT);
    int64_t throughput = (int64_t)fmax(fmin(wanted, allowed), AWS_FREE_THROUGHPUT);
    return (struct aws_disk){throughput, MAX(throughput * IOPS_A_MIBPS, FREE_IOPS)};
}

double aws_disk_cost(const struct aws_disk_prices *prices, struct aws_disk disk, double gb)
{
    return prices->per_gb * gb +
           fmax(prices->per_mibps, 0) * (double)(disk.throughput - AWS_FREE_THROUGHPUT) +
           fmax(prices->per_iops, 0) * (double)(disk.iops - FREE_IOPS);
}
