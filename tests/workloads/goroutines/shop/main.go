// Stages one incident until the input closes.
//
//	shop peer DELAY     a server that answers after so long
//	shop clients URL    eight clients that call again and again
//	shop SCENE [PEER]   see main
//
// It prints "ready" and its address.
package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func get(url string) {
	if response, err := http.Get(url); err == nil {
		_, _ = io.Copy(io.Discard, response.Body)
		response.Body.Close()
	}
}

type prices struct {
	sync.Mutex
	peer string
}

//go:noinline
func (p *prices) fetch() { get("http://" + p.peer) }

func (p *prices) quote(http.ResponseWriter, *http.Request) {
	p.Lock()
	defer p.Unlock()
	p.fetch()
}

//go:noinline
func crunch() {
	for start := time.Now(); time.Since(start) < 30*time.Millisecond; {
		for range [100_000]int{} {
		}
	}
}

func (p *prices) compute(http.ResponseWriter, *http.Request) {
	p.Lock()
	defer p.Unlock()
	crunch()
}

func (p *prices) relay(http.ResponseWriter, *http.Request) { p.fetch() }

func (p *prices) ask(http.ResponseWriter, *http.Request) {
	connection := must(net.Dial("tcp", p.peer))
	defer connection.Close()
	must(io.WriteString(connection, "GET / HTTP/1.0\r\n\r\n"))
	_, _ = connection.Read(make([]byte, 1))
}

func produce(records chan<- []byte) {
	for {
		records <- make([]byte, 4096)
	}
}

func store(records <-chan []byte) {
	journal := must(os.Create("journal"))
	for record := range records {
		must(journal.WriteAt(record, 0))
		must(0, journal.Sync())
	}
}

func abandon(result chan int) { <-result }

func leak() {
	for due := time.Now(); ; due = due.Add(25 * time.Millisecond) {
		time.Sleep(time.Until(due))
		go abandon(make(chan int))
	}
}

// Every program has some of these, and none is to blame.
func housekeep() {
	for {
		time.Sleep(time.Second)
	}
}

func main() {
	scene, argument := os.Args[1], os.Args[len(os.Args)-1]
	shop, records := &prices{peer: argument}, make(chan []byte, 16)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	serve := func(handler http.HandlerFunc) { go http.Serve(listener, handler) }
	go housekeep()
	switch scene {
	case "peer":
		delay := must(time.ParseDuration(argument))
		serve(func(http.ResponseWriter, *http.Request) { time.Sleep(delay) })
	case "clients":
		for range [8]int{} {
			go func() {
				for {
					get(argument)
					time.Sleep(20 * time.Millisecond)
				}
			}()
		}
	case "mutex":
		serve(shop.quote)
	case "busy":
		serve(shop.compute)
	case "http":
		serve(shop.relay)
	case "socket":
		serve(shop.ask)
	case "channel":
		go store(records)
		for range [6]int{} {
			go produce(records)
		}
	case "acknowledged":
		go func() { _, _ = io.Copy(io.Discard, must(listener.Accept())) }()
	case "leak":
		go leak()
	}
	fmt.Println("ready", listener.Addr())
	_, _ = io.Copy(io.Discard, os.Stdin)
	listener.Close()
}
