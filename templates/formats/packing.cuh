#pragma once

// Digit arithmetic for the ways in which ternary formats pack a byte. Also compiles as host C++.
// A result holds one digit in each byte. A block is aligned to 4 bytes only if its size is; other words are loaded as two halves.

#include <cstdint>

namespace ggml_ternary {

#if defined(__CUDACC__) || defined(GGML_USE_HIP) || defined(GGML_USE_MUSA)
#define TERNARY_DECODER static __device__ __forceinline__
#define TERNARY_CONSTEXPR static constexpr __host__ __device__
#define TERNARY_DECODER_ON_DEVICE
#else
#define TERNARY_DECODER static inline
#define TERNARY_CONSTEXPR static constexpr
#endif

template <uint64_t first, uint64_t second, uint64_t third, uint64_t fourth>
TERNARY_DECODER int by_lane(const int lane) {
    return int((first | second << 16 | third << 32 | fourth << 48) >> 16 * lane & 0xFFFF);
}

// Nibble n of the selector picks byte n of the result from the bytes of lo (0-3) and hi (4-7).
template <uint32_t selector>
TERNARY_DECODER uint32_t pick_bytes(const uint32_t lo, const uint32_t hi) {
    static_assert((selector & 0x7777) == selector, "vendors differ in what larger selectors mean");
#if defined(GGML_USE_HIP)
    // HIP emulates __byte_perm. AMD's own instruction takes a byte of the selector where NVIDIA's takes a nibble.
    constexpr uint32_t spread = (selector & 0x7) | (selector & 0x70) << 4 | (selector & 0x700) << 8 | (selector & 0x7000) << 12;
    return __builtin_amdgcn_perm(hi, lo, spread);
#elif defined(TERNARY_DECODER_ON_DEVICE)
    return __byte_perm(lo, hi, selector);
#else
    uint32_t picked = 0;
    for (int n = 0; n < 4; ++n) {
        picked |= uint32_t((uint64_t(hi) << 32 | lo) >> 8 * (selector >> 4 * n & 7) & 0xFF) << 8 * n;
    }
    return picked;
#endif // defined(GGML_USE_HIP)
}

// Byte n of the result is the entry of the table that nibble n of indices names. Entry 8 is zero.
template <uint64_t table>
TERNARY_DECODER uint32_t look_up(const uint32_t indices, [[maybe_unused]] const int lane) {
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
struct base3 {
    static constexpr int max_digit = 2;

    // Four bytes, each widened to 16 bits so that one multiplication serves two of them.
    struct word {
        uint32_t lo;
        uint32_t hi;
    };

    TERNARY_DECODER uint32_t load_half(const uint8_t * bytes) { return pick_bytes<0x4140>(*(const uint16_t *) bytes, 0); }

    TERNARY_DECODER word load_halves(const uint8_t * lo, const uint8_t * hi) { return { load_half(lo), load_half(hi) }; }

    TERNARY_DECODER word load_tail(const uint8_t * bytes, const uint32_t q) { return { load_half(bytes), q }; }

    template <int alignment>
    TERNARY_DECODER word load(const uint8_t * bytes) {
        if constexpr (alignment == 4) {
            const uint32_t whole = *(const uint32_t *) bytes;
            return { pick_bytes<0x4140>(whole, 0), pick_bytes<0x4342>(whole, 0) };
        } else {
            return load_halves(bytes, bytes + 2);
        }
    }

    TERNARY_DECODER uint32_t power(const int n) { return uint32_t(0xF3511B090301ull >> 8 * n) & 0xFF; }

    TERNARY_DECODER uint32_t high_bytes(const uint32_t lo, const uint32_t hi) { return pick_bytes<0x7531>(lo, hi); }

    TERNARY_DECODER uint32_t prefixes(const word w, const int n) { return high_bytes(w.lo * power(n), w.hi * power(n)); }

    // Digit n of a byte.
    TERNARY_DECODER int digit(const uint32_t q, const int n) { return (q * power(n) & 0xFF) * 3 >> 8; }

    // The first four digits of a byte.
    TERNARY_DECODER uint32_t byte_digits(const uint32_t q) { return high_bytes(q * (3 | 9 << 16), q * (27 | 81 << 16)) * (1u - 3 * 256); }

    // Digit n of each byte.
    TERNARY_DECODER uint32_t digits(const word w, const int n) { return prefixes(w, n + 1) - (n == 0 ? 0 : 3 * prefixes(w, n)); }

    // Digit m of the first two bytes, and digit n of the other two.
    TERNARY_DECODER uint32_t half_digits(const word w, const int m, const int n) {
        return high_bytes(w.lo * power(m + 1), w.hi * power(n + 1)) - 3 * high_bytes(w.lo * power(m), w.hi * power(n));
    }

    // All twenty digits in fewer instructions, but out of order.
    TERNARY_DECODER void permuted_digits(const word w, const int lane, uint32_t & a, uint32_t & b, uint32_t & c, uint32_t & d,
                                         uint32_t & e) {
        uint32_t pairs;
        pairs_and_last(w, 9, 81, pairs, e);
        split_pairs(pairs, lane, a, b);
        split_pairs(pairs >> 16, lane, c, d);
    }

    // The ten digits of a tail's two bytes in the same order. Digits n and n + 1 of its byte q fill the last word.
    TERNARY_DECODER void tail_digits(const word w, const int n, const int lane, uint32_t & a, uint32_t & b, uint32_t & e) {
        uint32_t pairs;
        pairs_and_last(w, 0, power(n) * (1 | 3 << 16), pairs, e);
        split_pairs(pairs, lane, a, b);
    }

  private:
    // Each byte of the base plus or minus the high byte of a product. The multiplication does the addition for free.
    template <uint32_t base, int sign>
    TERNARY_DECODER uint32_t offset_prefixes(const uint32_t lo, const uint32_t hi) {
        constexpr uint32_t no_borrow = sign < 0 ? 0x00FF00FF : 0;
        constexpr uint32_t base_lo   = (base << 8 & 0xFF00) | (base << 16 & 0xFF000000) | no_borrow;
        constexpr uint32_t base_hi   = (base >> 8 & 0xFF00) | (base & 0xFF000000) | no_borrow;
        return sign < 0 ? high_bytes(base_lo - lo, base_hi - hi) : high_bytes(base_lo + lo, base_hi + hi);
    }

    // A nibble of `pairs` is 8 minus the value of two digits, and `last` has the digit after them. The two powers are those for w.hi.
    TERNARY_DECODER void pairs_and_last(const word w, const uint32_t second, const uint32_t fourth, uint32_t & pairs, uint32_t & last) {
        // No byte of these over- or underflows with its prefix, and modulo 2^32 they leave just what each sum needs.
        constexpr uint32_t base2 = 0x9A2C759A;
        constexpr uint32_t base4 = 0x51515152;
        constexpr uint32_t base5 = 0x0C0C0C0A;
        static_assert(base4 + (16 - 9) * base2 == 0x88888888 && base5 + 3 * base4 == 0, "the bases must cancel");

        const uint32_t four = offset_prefixes<base4, -1>(w.lo * 81, w.hi * fourth);
        pairs               = four + (16 - 9) * offset_prefixes<base2, -1>(w.lo * 9, w.hi * second);
        last                = offset_prefixes<base5, 1>(w.lo * 243, w.hi * (3 * fourth)) + 3 * four;
    }

    // A look-up splits four pairs at once. They are mirrored so that the ninth one, which the table has no room for, gives zeros.
    TERNARY_DECODER void split_pairs(const uint32_t pairs, const int lane, uint32_t & firsts, uint32_t & seconds) {
        firsts  = look_up<0x0000010101020202>(pairs, lane);
        seconds = look_up<0x0102000102000102>(pairs, lane);
    }
};

// Packings whose digits are fields of bits work on four bytes as they are stored.
struct bit_fields {
    using word = uint32_t;

    TERNARY_DECODER uint32_t load_half(const uint8_t * bytes) { return *(const uint16_t *) bytes; }

    TERNARY_DECODER word load_halves(const uint8_t * lo, const uint8_t * hi) { return load_half(lo) | load_half(hi) << 16; }

    template <int alignment>
    TERNARY_DECODER word load(const uint8_t * bytes) {
        return alignment == 4 ? *(const uint32_t *) bytes : load_halves(bytes, bytes + 2);
    }
};

// A byte holds four 2-bit digits, first digit least significant.
struct bits2 : bit_fields {
    static constexpr int max_digit = 3;

    TERNARY_DECODER int digit(const uint32_t q, const int n) { return q >> 2 * n & 3; }

    TERNARY_DECODER uint32_t byte_digits(const uint32_t q) {
        const uint32_t nibbles = q | q << 12;
        return (nibbles | nibbles << 6) & 0x03030303;
    }

    TERNARY_DECODER uint32_t digits(const word w, const int n) { return w >> 2 * n & 0x03030303; }

    TERNARY_DECODER uint32_t half_digits(const word w, const int m, const int n) {
        return pick_bytes<0x7610>(w >> 2 * m, w >> 2 * n) & 0x03030303;
    }
};

// A byte holds eight 1-bit digits, first digit least significant. A set bit decodes to 2, so that a zero point of 1
// gives the weights -1 and 1.
struct bits1 : bit_fields {
    static constexpr int max_digit = 2;

    TERNARY_DECODER int digit(const uint32_t q, const int n) { return q << 1 >> n & 2; }

    // The factor makes four copies of the nibble, seven bits apart, so that each bit reaches a byte of its own.
    TERNARY_DECODER uint32_t byte_digits(const uint32_t q) { return (q & 0xF) * 0x00408102 & 0x02020202; }

    // The four digits in nibble n of two bytes.
    TERNARY_DECODER uint32_t nibble_digits(const uint32_t half, const int n) { return byte_digits(half >> 4 * n); }

    TERNARY_DECODER uint32_t digits(const word w, const int n) { return (n == 0 ? w << 1 : w >> (n - 1)) & 0x02020202; }

    TERNARY_DECODER uint32_t half_digits(const word w, const int m, const int n) {
        return digits(pick_bytes<0x7610>(w >> m, w >> n), 0);
    }
};

} // namespace ggml_ternary
