# frozen_string_literal: true

# Bunny: a retry loop through a holding queue, and priorities. Each step uses another node.

require 'bunny'

def expect(name, expected, found)
  abort "#{name}: expected #{expected.inspect}, found #{found.inspect}" unless expected == found
  puts "  ok  #{name}"
end

def dead_letters_to(queue)
  { 'x-dead-letter-exchange' => '', 'x-dead-letter-routing-key' => queue }
end

connections = ARGV.map { |url| Bunny.new(url).tap(&:start) }
admin, producer, consumer = connections.map(&:create_channel)
producer.confirm_select

admin.queue('ruby.work', durable: true, arguments: dead_letters_to('ruby.wait'))
admin.queue('ruby.wait', durable: true, arguments: dead_letters_to('ruby.work').merge('x-message-ttl' => 50))
producer.basic_publish('job', '', 'ruby.work', persistent: true)
expect 'confirm', true, producer.wait_for_confirms

inbox = Queue.new
consumer.queue('ruby.work', passive: true).subscribe(manual_ack: true) { |*delivery| inbox << delivery }
2.times { consumer.reject(inbox.pop.first.delivery_tag, false) }
delivery, properties, body = inbox.pop
consumer.ack(delivery.delivery_tag)
deaths = properties.headers['x-death'].map { |death| death.values_at('queue', 'reason', 'count') }
expect 'retry loop', ['job', [['ruby.wait', 'expired', 2], ['ruby.work', 'rejected', 2]]], [body, deaths]

admin.queue('ruby.ranked', durable: true, arguments: { 'x-max-priority' => 5 })
[1, 5, 3].each { |priority| producer.basic_publish("p#{priority}", '', 'ruby.ranked', priority: priority) }
producer.wait_for_confirms
expect 'priority', %w[p5 p3 p1], Array.new(3) { consumer.basic_get('ruby.ranked', manual_ack: false).last }

connections.each(&:close)
