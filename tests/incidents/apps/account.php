<?php
// A page that keeps its sessions in Redis.

function connect_to_cache(): Redis
{
    $redis = new Redis();
    $redis->pconnect('127.0.0.1', (int) $_SERVER['REDIS_PORT']);
    return $redis;
}

function load_session(int $id): string
{
    return connect_to_cache()->get("session:$id") ?: throw new RuntimeException('no session');
}

function current_user(): string
{
    return load_session(random_int(1, 1000));
}

function render_account_page(): string
{
    return '<h1>Hello, ' . htmlspecialchars(current_user()) . "</h1>\n";
}

$page = render_account_page();
header('Content-Length: ' . strlen($page));
echo $page;
