/* The time of a switch.
 *
 * CLOCK_MONOTONIC costs a call and a read of the hardware. So while a CPU samples its waits, it
 * goes by the scheduler's clock, which is at hand, plus an offset. That is the instant by which
 * the kernel counts CPU time: a little before the switch, and a tick at most. */
#pragma once

#include "maps.h"

/* The clocks drift apart by less than this part of the time that passes, as a shift. */
#define DRIFT_SHIFT 10
/* The scheduler's clock is not used if it is seen to lag by more. */
#define MOST_LAG_NS 100000

/* Compares the clocks. The offset follows the least difference, so that no stamp lies ahead. */
static __always_inline void calibrate(struct cpu_state *cpu, u64 clock, u64 now)
{
	s64 lag = now - (clock + cpu->clock_offset);
	s64 drift = (now - cpu->calibrated_at) >> DRIFT_SHIFT;

	cpu->clock_offset += cpu->calibrated_at && lag > drift ? drift : lag;
	cpu->calibrated_at = now;
	cpu->by_scheduler_clock = has_scheduler_clock() && cpu->quantum && lag < MOST_LAG_NS;
}

static __always_inline u64 time_of_switch(struct cpu_state *cpu, u64 clock)
{
	return likely(cpu->by_scheduler_clock) ? clock + cpu->clock_offset : bpf_ktime_get_ns();
}

/* The time, after a stamp that may be from the scheduler's clock. */
static __always_inline u64 time_after(u64 stamp)
{
	u64 now = bpf_ktime_get_ns();

	return stamp - now < MOST_LAG_NS ? stamp : now;
}
