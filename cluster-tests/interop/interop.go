// amqp091-go: topic routing with confirms, a return, and a delayed exchange. Each step uses another node.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func main() {
	var channels []*amqp.Channel
	for _, url := range os.Args[1:] {
		connection := must(amqp.Dial(url))
		defer connection.Close()
		channels = append(channels, must(connection.Channel()))
	}
	admin, producer, consumer := channels[0], channels[1], channels[2]

	arguments := amqp.Table{"x-delayed-type": "topic"}
	check(admin.ExchangeDeclare("go.events", "x-delayed-message", true, false, false, false, arguments))
	queue := must(admin.QueueDeclare("go.orders", true, false, false, false, amqp.Table{"x-queue-type": "quorum"}))
	check(admin.QueueBind(queue.Name, "order.*", "go.events", false, nil))

	check(consumer.Qos(10, 0, false))
	inbox := must(consumer.Consume(queue.Name, "", false, false, false, false, nil))
	receive := func() string {
		delivery := <-inbox
		check(delivery.Ack(false))
		return string(delivery.Body)
	}

	check(producer.Confirm(false))
	// Debian's version registers a deferred confirmation only after it has sent the message, and misses a quick ack.
	confirms := producer.NotifyPublish(make(chan amqp.Confirmation, 1))
	returns := producer.NotifyReturn(make(chan amqp.Return, 1))
	publish := func(key string, headers amqp.Table) bool {
		message := amqp.Publishing{Body: []byte(key), Headers: headers, DeliveryMode: amqp.Persistent}
		check(producer.PublishWithContext(context.Background(), "go.events", key, true, false, message))
		return (<-confirms).Ack
	}

	expect("confirm", true, publish("order.paid", nil))
	expect("topic routing", "order.paid", receive())

	publish("invoice.sent", nil)
	expect("return", "invoice.sent", (<-returns).RoutingKey)

	began := time.Now()
	publish("order.late", amqp.Table{"x-delay": int64(300)})
	expect("delayed exchange", "order.late", receive())
	expect("not early", true, time.Since(began) >= 299*time.Millisecond)
}

func expect[T comparable](name string, expected, found T) {
	if expected != found {
		log.Fatalf("%s: expected %v, found %v", name, expected, found)
	}
	fmt.Println("  ok ", name)
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
