#pragma once

// Digit arithmetic for the ways in which ternary formats pack a byte. Also compiles as host C++.
// A result holds one digit in each byte. Blocks are only 2-byte aligned, so a word is loaded as two halves.

#include <cstdint>

#if defined(__CUDACC__) || defined(GGML_USE_HIP) || defined(GGML_USE_MUSA)
#define TERNARY_DECODER static __device__ __forceinline__
#define TERNARY_CONSTEXPR static constexpr __host__ __device__
#define TERNARY_DECODER_ON_DEVICE
#else
#define TERNARY_DECODER static inline
#define TERNARY_CONSTEXPR static constexpr
#endif

// Nibble n of the selector picks byte n of the result from the bytes of lo (0-3) and hi (4-7).
template <uint32_t selector>
TERNARY_DECODER uint32_t ternary_pick_bytes(const uint32_t lo, const uint32_t hi) {
    static_assert((selector & 0x7777) == selector, "vendors differ in what larger selectors mean");
#ifdef TERNARY_DECODER_ON_DEVICE
    return __byte_perm(lo, hi, selector);
#else
    uint32_t picked = 0;
    for (int n = 0; n < 4; ++n) {
        picked |= uint32_t((uint64_t(hi) << 32 | lo) >> 8 * (selector >> 4 * n & 7) & 0xFF) << 8 * n;
    }
    return picked;
#endif // TERNARY_DECODER_ON_DEVICE
}

// Byte n of the result is the entry of the table that nibble n of indices names. Entry 8 is zero.
template <uint64_t table>
TERNARY_DECODER uint32_t ternary_look_up(const uint32_t indices, [[maybe_unused]] const int lane) {
    static_assert((table & 0x80) == 0, "prmt answers index 8 with the sign of entry 0");
    uint32_t entries = 0;
#if defined(__CUDA_ARCH__) && !defined(GGML_USE_HIP) && !defined(GGML_USE_MUSA)
    // prmt takes one constant only, and ptxas would load the other anew for every use. lane >> 2 is a zero that it cannot see.
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(entries) : "r"(uint32_t(table) + (lane >> 2)), "n"(uint32_t(table >> 32)), "r"(indices));
#else
    for (int n = 0; n < 4; ++n) {
        const uint32_t index = indices >> 4 * n & 0xF;
        entries |= (index < 8 ? uint32_t(table >> 8 * index & 0xFF) : 0) << 8 * n;
    }
#endif // defined(__CUDA_ARCH__) && !defined(GGML_USE_HIP) && !defined(GGML_USE_MUSA)
    return entries;
}

// A byte is a base-3 fraction, first digit most significant. The high byte of q * 3^n is the value of its first n
// digits, so digit n is prefix(n + 1) - 3 * prefix(n) and no mask, division or table is needed.
struct ternary_base3 {
    static constexpr int max_digit = 2;

    // Four bytes, each widened to 16 bits so that one multiplication serves two of them.
    struct word {
        uint32_t lo;
        uint32_t hi;
    };

    TERNARY_DECODER word load(const uint8_t * bytes) {
        const uint16_t * halves = (const uint16_t *) bytes;
        return { ternary_pick_bytes<0x4140>(halves[0], 0), ternary_pick_bytes<0x4140>(halves[1], 0) };
    }

    TERNARY_DECODER uint32_t power(const int n) { return uint32_t(0xF3511B090301ull >> 8 * n) & 0xFF; }

    TERNARY_DECODER uint32_t prefixes(const word w, const int n) { return ternary_pick_bytes<0x7531>(w.lo * power(n), w.hi * power(n)); }

    // 3^n - 1 - prefix(n): the prefix with each digit d replaced by 2 - d.
    TERNARY_DECODER uint32_t mirrored_prefixes(const word w, const int n) {
        const uint32_t top = (256 * power(n) - 1) * 0x00010001;
        return ternary_pick_bytes<0x7531>(top - w.lo * power(n), top - w.hi * power(n));
    }

    // Digit n of a byte.
    TERNARY_DECODER int digit(const uint32_t q, const int n) { return (q * power(n) & 0xFF) * 3 >> 8; }

    // The first four digits of a byte.
    TERNARY_DECODER uint32_t byte_digits(const uint32_t q) {
        return ternary_pick_bytes<0x7531>(q * (3 | 9 << 16), q * (27 | 81 << 16)) * (1u - 3 * 256);
    }

    // Digit n of each byte.
    TERNARY_DECODER uint32_t digits(const word w, const int n) { return prefixes(w, n + 1) - (n == 0 ? 0 : 3 * prefixes(w, n)); }

    // All twenty digits in fewer instructions, but out of order: a nibble holds a pair of digits, and a look-up splits
    // four pairs at once. The pairs are mirrored so that the ninth one, which the table has no room for, gives zeros.
    TERNARY_DECODER void permuted_digits(const word w, const int lane, uint32_t & a, uint32_t & b, uint32_t & c, uint32_t & d,
                                         uint32_t & e) {
        constexpr uint64_t first_of_pair  = 0x0000010101020202;
        constexpr uint64_t second_of_pair = 0x0102000102000102;

        const uint32_t four  = mirrored_prefixes(w, 4);
        const uint32_t pairs = four + (16 - 9) * mirrored_prefixes(w, 2);
        a                    = ternary_look_up<first_of_pair>(pairs, lane);
        b                    = ternary_look_up<second_of_pair>(pairs, lane);
        c                    = ternary_look_up<first_of_pair>(pairs >> 16, lane);
        d                    = ternary_look_up<second_of_pair>(pairs >> 16, lane);
        e                    = (prefixes(w, 5) + 3 * four) & 0x03030303; // each sum is 240 + the fifth digit
    }
};

// A byte holds four 2-bit digits, first digit least significant.
struct ternary_bits2 {
    static constexpr int max_digit = 3;

    using word = uint32_t;

    TERNARY_DECODER word load(const uint8_t * bytes) {
        const uint16_t * halves = (const uint16_t *) bytes;
        return halves[0] | uint32_t(halves[1]) << 16;
    }

    TERNARY_DECODER int digit(const uint32_t q, const int n) { return q >> 2 * n & 3; }

    TERNARY_DECODER uint32_t byte_digits(const uint32_t q) {
        const uint32_t nibbles = q | q << 12;
        return (nibbles | nibbles << 6) & 0x03030303;
    }

    TERNARY_DECODER uint32_t digits(const word w, const int n) { return w >> 2 * n & 0x03030303; }
};
