<?php
// A page that calls a payment service.

function charge_card(int $cents): string
{
    $answer = file_get_contents("{$_SERVER['PAYMENTS_URL']}/charge?cents=$cents");
    return json_decode($answer, flags: JSON_THROW_ON_ERROR)->id;
}

function render_receipt(): string
{
    return '<h1>Paid: ' . htmlspecialchars(charge_card(1999)) . "</h1>\n";
}

$page = render_receipt();
header('Content-Length: ' . strlen($page));
echo $page;
