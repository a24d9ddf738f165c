<?php
// The scenes of tests/it/scripts/php.rs. The argument names one.

function ready(): void
{
    echo 'ready ', PHP_MAJOR_VERSION, '.', PHP_MINOR_VERSION, "\n";
}

// Prints the backtrace of its caller's line, as if that had called $call. Returns $result.
function trace(string $call, int $result): int
{
    static $done = false;
    if ($done) {
        return $result;
    }
    $done = true;
    $frames = [$call];
    $calls = debug_backtrace();
    foreach ($calls as $index => $place) {
        $caller = $calls[$index + 1] ?? ['function' => '{main}'];
        $name = (isset($caller['class']) ? "$caller[class]::" : '') . $caller['function'];
        $frames[] = isset($place['file']) ? "$name (" . basename($place['file']) . ":$place[line])" : $name;
    }
    echo 'trace ', implode(';', array_reverse($frames)), "\n";
    ready();
    return $result;
}

final class Order
{
    public function __construct(private int $microseconds)
    {
        foreach ($this->steps() as $step) {
            echo $step;
        }
    }

    private function steps(): Generator
    {
        yield array_map([$this, 'größe'], [1]);
    }

    private function größe(): void
    {
        $closure = function (): void {
            self::doze($this->microseconds);
        };
        $closure();
    }

    private static function doze(int $microseconds): void
    {
        while (true) {
            usleep(trace('usleep', $microseconds));
        }
    }
}

function sleeps(): void
{
    new Order(1000000000);
}

function naps(): void
{
    new Order(10000);
}

function fiber(): void
{
    (new Fiber('naps'))->start();
}

function step(int $round): void
{
    usleep($round < 2000 ? 0 : trace('usleep', 10000));
}

function compiled(): void
{
    if (!opcache_get_status()['jit']['on']) {
        exit("the JIT is off\n");
    }
    for ($round = 0;; $round++) {
        step($round);
    }
}

function crunch(int $sum): int
{
    for ($i = 0; $i < 100000; $i++) {
        $sum = ($sum * 31 + $i) % 1000003;
    }
    return $sum;
}

function spins(): void
{
    ready();
    for ($sum = 0;;) {
        $sum = crunch($sum);
    }
}

function deep(int $calls = 200): void
{
    $calls > 0 ? deep($calls - 1) : naps();
}

function fetches(): void
{
    $server = stream_socket_server('tcp://127.0.0.1:0');
    ready();
    file_get_contents('http://' . stream_socket_get_name($server, false));
}

// Its session's file is locked, as if by another request.
function resumes(): void
{
    $other = fopen(getenv('SESSIONS') . '/sess_one', 'c');
    flock($other, LOCK_EX);
    session_save_path(getenv('SESSIONS'));
    session_id('one');
    fwrite(STDOUT, "ready\n");
    session_start();
}

function feeds(): void
{
    while (true) {
        usleep(10000);
        ready();
    }
}

// Each script is freed, and the next takes its place. Their names differ only in a line number.
function evals(): void
{
    ready();
    for ($round = 0;; $round++) {
        eval(str_repeat("\n", $round % 8) . 'eval("usleep(10000);");');
    }
}

$argv[1]();
