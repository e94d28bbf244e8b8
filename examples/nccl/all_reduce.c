/* A native NCCL worker, with no MPI and no PyTorch.
 *
 *   dtrain deploy --workdir examples/nccl \
 *       --setup "nvcc -o all_reduce all_reduce.c -lnccl" -- ./all_reduce */
#include <cuda_runtime.h>
#include <nccl.h>

#include "share.h"

static void check_cuda(cudaError_t result)
{
    if (result != cudaSuccess) {
        fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(result));
        exit(1);
    }
}

static void check_nccl(ncclResult_t result)
{
    if (result != ncclSuccess) {
        fprintf(stderr, "NCCL: %s\n", ncclGetErrorString(result));
        exit(1);
    }
}

static int number_in(const char *variable)
{
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

int main(void)
{
    int rank = number_in("RANK"), world_size = number_in("WORLD_SIZE");
    check_cuda(cudaSetDevice(number_in("LOCAL_RANK")));

    ncclUniqueId id;
    if (rank == 0)
        check_nccl(ncclGetUniqueId(&id));
    if (!dtrain_share("nccl-id", &id, sizeof id, rank == 0))
        return 1;
    ncclComm_t communicator;
    check_nccl(ncclCommInitRank(&communicator, world_size, id, rank));

    float value = (float)rank + 1;
    void *on_gpu;
    check_cuda(cudaMalloc(&on_gpu, sizeof value));
    check_cuda(cudaMemcpy(on_gpu, &value, sizeof value, cudaMemcpyHostToDevice));
    check_nccl(ncclAllReduce(on_gpu, on_gpu, 1, ncclFloat, ncclSum, communicator, NULL));
    check_cuda(cudaStreamSynchronize(NULL));
    check_cuda(cudaMemcpy(&value, on_gpu, sizeof value, cudaMemcpyDeviceToHost));
    printf("rank %d of %d has the sum %.0f\n", rank, world_size, value);
    check_nccl(ncclCommDestroy(communicator));
    return 0;
}
