<?php

// php-amqplib: a batch with confirms, a length limit with dead letters, and a transaction. Each step uses another node.

declare(strict_types=1);

use PhpAmqpLib\Channel\AMQPChannel;
use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Message\AMQPMessage;
use PhpAmqpLib\Wire\AMQPTable;

require 'PhpAmqpLib/autoload.php';

const TIMEOUT_S = 20;

function expect(string $name, mixed $expected, mixed $found): void
{
    if ($expected !== $found) {
        throw new RuntimeException("$name: expected " . json_encode($expected) . ', found ' . json_encode($found));
    }
    echo "  ok  $name\n";
}

function open(string $url): AMQPChannel
{
    ['host' => $host, 'port' => $port, 'user' => $user, 'pass' => $password] = parse_url($url);
    return (new AMQPStreamConnection($host, $port, $user, $password))->channel();
}

[$admin, $producer, $consumer] = array_map('open', array_slice($argv, 1));

$limit = ['x-max-length' => 2, 'x-dead-letter-exchange' => '', 'x-dead-letter-routing-key' => 'php.spilled'];
$admin->queue_declare('php.recent', durable: true, auto_delete: false, arguments: new AMQPTable($limit));
$admin->queue_declare('php.spilled', durable: true, auto_delete: false);

$confirmed = 0;
$producer->confirm_select();
$producer->set_ack_handler(function () use (&$confirmed): void {
    $confirmed++;
});
foreach (['a', 'b', 'c'] as $body) {
    $producer->batch_basic_publish(new AMQPMessage($body, ['delivery_mode' => 2]), '', 'php.recent');
}
$producer->publish_batch();
$producer->wait_for_pending_acks(TIMEOUT_S);
expect('confirms', 3, $confirmed);

$spilled = null;
$consumer->basic_consume('php.spilled', callback: function (AMQPMessage $message) use (&$spilled): void {
    $message->ack();
    $spilled = [$message->getBody(), $message->get('application_headers')->getNativeData()['x-death'][0]['reason']];
});
while ($spilled === null) {
    $consumer->wait(timeout: TIMEOUT_S);
}
expect('length limit', ['a', 'maxlen'], $spilled);

$admin->tx_select();
$admin->basic_get('php.recent')->ack();
$admin->basic_publish(new AMQPMessage('d'), '', 'php.recent');
$admin->tx_commit();
$next = fn () => $consumer->basic_get('php.recent', no_ack: true)?->getBody();
expect('transaction', ['c', 'd', null], [$next(), $next(), $next()]);

foreach ([$admin, $producer, $consumer] as $channel) {
    $channel->getConnection()->close();
}
