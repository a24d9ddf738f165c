/* The main object: the hooks, the iterators, and the captures of native code. */
#include "captures.h"
#include "lifecycle.h"
#include "survey.h"
#include "switch.h"
#include "thread_list.h"

/* Nothing else puts these types in the object's BTF, where the skeleton looks for them. */
struct shared_types {
	enum limit limit;
	enum wait_state wait_state;
	enum target_kind target_kind;
	enum object_tag object_tag;
	enum object_id object_id;
	enum turn turn;
	enum sight sight;
	enum watcher watcher;
	enum waker_kind waker_kind;
	enum wait_flag wait_flag;
	enum record_kind record_kind;
	enum stack_kind stack_kind;
	enum task_event task_event;
	enum recipe_layout recipe_layout;
	enum recipe_kind recipe_kind;
	enum bit bit;
	enum code_limit code_limit;
	enum hint_layout hint_layout;
	struct cgroup_record cgroup_record;
	struct task_record task_record;
	struct cpu_state cpu_state;
	struct unchanged_record unchanged_record;
} *shared_types SEC(".data.types");
