# Turns an array of flags, a byte each, into the list of places where one is set: [0, 1, 0, 0, 1] gives [1, 4].
#
# The usual way without a branch is `places[count] = at; count += flag`. But where speculative store bypass is off, as
# on many virtual machines, every load then waits for the flag before it, and a loop of table look-ups runs one at a
# time. So such loops store flags, and this lists them afterwards, reading 64 before it writes any.

from libc.stdint cimport int64_t, uint8_t, uint32_t


cdef extern from * nogil:
    """
    #include <cstring>
    struct SetBits {  // for each value of a byte, which of its bits are set
        uint32_t of[256][8] = {};
        constexpr SetBits() {
            for (int byte = 0; byte < 256; byte++)
                for (int bit = 0, count = 0; bit < 8; bit++)
                    if (byte >> bit & 1) of[byte][count++] = bit;
        }
    };
    alignas(32) static constexpr SetBits SET_BITS;

    static inline int64_t list_flags(uint8_t* flags, int64_t size, uint8_t wanted, uint32_t* places) {
        typedef uint32_t Four __attribute__((vector_size(16), aligned(4), may_alias));
        const uint64_t ones = 0x0101010101010101ULL;
        uint32_t* out = places;
        memset(flags + size, 0, 64);
        for (uint32_t first = 0; first < size; first += 64) {
            uint64_t set[8];
            for (int eighth = 0; eighth < 8; eighth++) {
                memcpy(set + eighth, flags + first + 8 * eighth, 8);
                set[eighth] &= wanted * ones;
                set[eighth] = (set[eighth] | set[eighth] >> 1) & ones;
            }
            Four base = Four{} + first;
            for (int eighth = 0; eighth < 8; eighth++, base += 8) {
                const Four* bits = (const Four*)SET_BITS.of[set[eighth] * 0x0102040810204080ULL >> 56];
                ((Four*)out)[0] = bits[0] + base;
                ((Four*)out)[1] = bits[1] + base;
                out += set[eighth] * ones >> 56;
            }
        }
        return out - places;
    }
    """
    # Returns how many flags have a bit of `wanted`, which is 1, 2 or 3. Both arrays need SPARE more items than `size`.
    int64_t list_flags(uint8_t* flags, int64_t size, uint8_t wanted, uint32_t* places)


cdef enum:
    SPARE = 64
