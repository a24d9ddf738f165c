/* The loop of a walker that follows its runtime's frames one by one. */
#pragma once

#include "interpreted.h"

enum outcome { GO_ON, DONE, BROKEN };

/* Not every frame of a runtime is shown. */
enum frame_loop { MOST_STEPS = 2 * MAX_FRAMES };

/* The walker defines this. It adds at most one frame, and moves on to the next. */
__noinline int walk_frame(u32 slot);

__noinline int walk_next_frame(u32 slot)
{
	struct scratch *s = scratch_of(slot);

	return s && s->interpreted.depth < MAX_FRAMES ? walk_frame(slot) : BROKEN;
}

/* Whether it has reached the outermost frame. */
__noinline int walk_all_frames(u32 slot)
{
	int outcome = GO_ON;

	for (int i = 0; i < MOST_STEPS && outcome == GO_ON; i++)
		outcome = walk_next_frame(slot);
	return outcome == DONE;
}
