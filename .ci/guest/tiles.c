// A kernel module for the guest of .ci/avx512. Linux leaves AMX off in Bochs, which cannot trap a first use of it.
// This turns it on. The kernel then does not save the registers, so only one thread at a time may use them.
#include <linux/module.h>

#include <asm/fpu/xcr.h>

static int __init enable_tiles(void) {
    xsetbv(0, xgetbv(0) | 3 << 17);
    return 0;
}

module_init(enable_tiles);
MODULE_LICENSE("Dual MIT/GPL");
