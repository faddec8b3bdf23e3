#include "dtypes.h"

#include <math.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an element is the low end of a word");
_Static_assert(F8E5M2 == CCLKIT_DTYPE_F8E5M2 && OP_PREMULSUM == CCLKIT_OP_PREMULSUM, "ABI numbers");

union word {
    uint64_t bits;
    float f32;
    double f64;
};

size_t width(uint32_t dtype) {
    static const uint8_t widths[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    return dtype < sizeof widths ? widths[dtype] : 1;
}

uint64_t get_bits(const void *buffer, uint32_t dtype, size_t index) {
    uint64_t bits = 0;
    memcpy(&bits, (const char *)buffer + index * width(dtype), width(dtype));
    return bits;
}

void set_bits(void *buffer, uint32_t dtype, size_t index, uint64_t bits) {
    memcpy((char *)buffer + index * width(dtype), &bits, width(dtype));
}

int64_t to_signed(uint32_t dtype, uint64_t bits) {
    unsigned unused = 64 - 8 * width(dtype);
    return (int64_t)(bits << unused) >> unused;
}

bool is_float(uint32_t dtype) { return dtype >= F16 && dtype <= BF16; }

static double from_half(uint64_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double value = exponent ? ldexp(fraction + 1024, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31) value = fraction ? NAN : INFINITY;
    return bits & 0x8000 ? -value : value;
}

static uint64_t to_half(double value) {
    uint64_t sign = signbit(value) ? 0x8000 : 0;
    if (isnan(value)) return 0x7e00;
    if (fabs(value) >= 65520) return sign | 0x7c00;
    int exponent = MAX(ilogb(fabs(value) + 0x1p-100), -14);
    /* The leading one, and any carry from rounding, add to the exponent field. */
    return sign | (((exponent + 14) << 10) + lrint(ldexp(fabs(value), 10 - exponent)));
}

double to_double(uint32_t dtype, uint64_t bits) {
    if (dtype == F16) return from_half(bits);
    union word word = {.bits = dtype == BF16 ? bits << 16 : bits};
    return dtype == F64 ? word.f64 : word.f32;
}

uint64_t from_double(uint32_t dtype, double value) {
    if (dtype == F16) return to_half(value);
    if (dtype == F64) return (union word){.f64 = value}.bits;
    uint32_t bits = (union word){.f32 = (float)value}.bits;
    if (dtype == F32) return bits;
    return isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
