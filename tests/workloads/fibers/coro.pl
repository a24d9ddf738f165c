# usage: coro.pl MS COUNT. Sleeps COUNT times, each time in a new coroutine of Coro.
use strict;
use Coro;
use Time::HiRes qw(nanosleep);

my ($ms, $count) = @ARGV;
$| = 1;
print "ready\n";
async { nanosleep($ms * 1e6) }->join for 1 .. $count;
