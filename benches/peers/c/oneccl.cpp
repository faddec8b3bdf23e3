// oneCCL's all_reduce, through its C++ API.
#include <oneapi/ccl.hpp>

#include "library.h"

static ccl::communicator *communicator;

void join(buffers *, size_t) {
    ccl::init();
    ccl::shared_ptr_class<ccl::kvs> store;
    ccl::kvs::address_type address;
    if (rank == 0) address = (store = ccl::create_main_kvs())->get_address();
    MPI_Bcast(address.data(), address.size(), MPI_BYTE, 0, MPI_COMM_WORLD);
    if (rank != 0) store = ccl::create_kvs(address);
    communicator = new ccl::communicator(ccl::create_communicator(ranks, rank, store));
}

void call(kind, const float *send, float *recv, int count) {
    ccl::allreduce(send, recv, count, ccl::reduction::sum, *communicator).wait();
}
