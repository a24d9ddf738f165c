<?php
// A request that asks the server at PEER for a line.

final class Rates
{
    public static function fetch(string $peer): string
    {
        $socket = stream_socket_client("tcp://$peer");
        return trim(fgets($socket));
    }
}

echo 'rate ', Rates::fetch($_SERVER['PEER']);
