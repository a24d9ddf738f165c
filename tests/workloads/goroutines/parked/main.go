// Parks goroutines in every common way, for good. SIGQUIT has the runtime say where they stand.
package main

import (
	"fmt"
	"net"
	"os"
	"sync"
	"time"
)

var (
	mutex    sync.Mutex
	shared   sync.RWMutex
	group    sync.WaitGroup
	full     = make(chan int)
	empty    = make(chan int)
	stop     = make(chan struct{})
	withCgo  []func()
	received [1]byte
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func inlined() { mutex.Lock() }

//go:noinline
func recurse(depth int) {
	if depth > 0 {
		recurse(depth - 1)
		return
	}
	inlined()
}

//go:noinline
func send[T any](to chan T, value T) { to <- value }

func offer() {
	select {
	case full <- 1:
	case <-stop:
	}
}

func either() {
	select {
	case <-empty:
	case <-stop:
	}
}

func signalled() {
	cond := sync.NewCond(new(sync.Mutex))
	cond.L.Lock()
	cond.Wait()
}

func read(from net.Conn) { must(from.Read(received[:])) }

func main() {
	mutex.Lock()
	shared.Lock()
	group.Add(1)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	client := must(net.Dial("tcp", listener.Addr().String()))
	server := must(listener.Accept())
	for _, depth := range []int{0, 3, 3, 3, 30} {
		go recurse(depth)
	}
	go send(full, 1)
	go offer()
	go either()
	go signalled()
	go read(client)
	go read(server)
	go func() { must(listener.Accept()) }()
	go func() { <-empty }()
	go func() { shared.RLock() }()
	go func() { shared.Lock() }()
	go func() { select {} }()
	go group.Wait()
	go time.Sleep(time.Hour)
	for _, park := range withCgo {
		go park()
	}
	time.Sleep(100 * time.Millisecond)
	fmt.Printf("ready %s %p %p %p\n", listener.Addr(), full, empty, &mutex)
	must(os.Stdin.Read(make([]byte, 1)))
}
