// usage: ramp COUNT FIRST_US LAST_US. Blocks COUNT times, for evenly growing lengths.
#include "timed.h"

FRAME void climb(long count, long first, long last) {
    for (long i = 0; i < count; i++) block_us(first + (last - first) * i / count);
}

int main(int argc, char **argv) {
    CHECK(argc == 4);
    TIMED("climb", climb(atol(argv[1]), atol(argv[2]), atol(argv[3])));
}
