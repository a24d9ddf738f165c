// A library that waits in a function of its own.
#include "waits.h"

FRAME void in_plugin(long milliseconds) { sleep_ms(milliseconds); }
