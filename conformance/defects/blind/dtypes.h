/* Elements as raw bits, and short names for dtypes and ops. */
#ifndef DTYPES_H
#define DTYPES_H

#include "wrapper.h"

#pragma GCC visibility push(hidden)

/* In the order of the ABI's numbers. */
enum { I8, U8, I32, U32, I64, U64, F16, F32, F64, BF16, F8E4M3, F8E5M2 };
enum { OP_SUM, OP_PROD, OP_MAX, OP_MIN, OP_AVG, OP_PREMULSUM };

size_t width(uint32_t dtype);
uint64_t get_bits(const void *buffer, uint32_t dtype, size_t index);
void set_bits(void *buffer, uint32_t dtype, size_t index, uint64_t bits);
int64_t to_signed(uint32_t dtype, uint64_t bits);

/* f16, bf16, f32 and f64: the dtypes that the two conversions take. */
bool is_float(uint32_t dtype);
double to_double(uint32_t dtype, uint64_t bits);
/* Rounds to nearest. */
uint64_t from_double(uint32_t dtype, double value);

#pragma GCC visibility pop

#endif
