// What an A64 instruction does to memory. On aarch64, no hook tells whether a fault is a write.
#pragma once
#include "../base.h"

#define BITS(word, high, low) ((word) >> (low) & ((1u << ((high) - (low) + 1)) - 1))

// Whether the instruction stores, by the classes of the architecture's table "Loads and Stores".
INLINE bool stores_to_memory(u32 word)
{
	bool is_dc_zva = word >> 5 == 0xd50b7420 >> 5, is_sve_store = BITS(word, 31, 25) == 0x72;
	if (is_dc_zva || is_sve_store)
		return true;
	if ((word & 0x0a000000) != 0x08000000)
		return false;
	bool loads = BITS(word, 22, 22), is_vector = BITS(word, 26, 26);
	u32 operation = BITS(word, 23, 22);
	switch (BITS(word, 29, 28)) {
	case 0: // Exclusive and ordered accesses, vectors of structures, and compare-and-swap
		return !loads || (!is_vector && BITS(word, 21, 21) && (BITS(word, 23, 23) || !BITS(word, 31, 31)));
	case 1: // Literals, ordered accesses with an offset, and the instructions for memcpy and memset
		if (BITS(word, 24, 24) && !BITS(word, 21, 21) && BITS(word, 11, 10) == 1)
			return operation == 3;
		return BITS(word, 24, 24) && operation == 0;
	case 2: // Pairs
		return !loads;
	default: // One register
		if (BITS(word, 24, 24) || !BITS(word, 21, 21) || BITS(word, 11, 10) == 2)
			return is_vector ? !loads : operation == 0;
		// Atomic operations store, but for LDAPR. The others load with pointer authentication.
		return BITS(word, 11, 10) == 0 && BITS(word, 15, 12) != 12;
	}
}

// The same for the instruction at this address, in the program or in the kernel.
INLINE bool stores_at(u64 pc)
{
	u32 word;
	if ((s64)pc < 0)
		bpf_probe_read_kernel(&word, sizeof word, (void *)pc);
	else
		bpf_probe_read_user(&word, sizeof word, (void *)pc);
	return stores_to_memory(word);
}
