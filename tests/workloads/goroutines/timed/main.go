// Goroutines wait at three sites by turns until the input closes, and time their own waits.
package main

import (
	"fmt"
	"io"
	"math/rand"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

var (
	mutex  sync.Mutex
	ticks  = make(chan struct{})
	waited [3]atomic.Int64
)

func jitter(millis int) time.Duration {
	return time.Duration(rand.Int63n(int64(2 * millis * int(time.Millisecond))))
}

//go:noinline
func atMutex() { mutex.Lock() }

//go:noinline
func atChannel() { <-ticks }

//go:noinline
func atSleep() { time.Sleep(jitter(20)) }

func timed(site int, wait func()) {
	start := time.Now()
	wait()
	waited[site].Add(int64(time.Since(start)))
}

func work() {
	for {
		timed(0, atMutex)
		time.Sleep(jitter(3))
		mutex.Unlock()
		timed(1, atChannel)
		timed(2, atSleep)
	}
}

func main() {
	fmt.Println("ready")
	_, _ = os.Stdin.Read(make([]byte, 1))
	for range [24]int{} {
		go work()
	}
	go func() {
		for {
			time.Sleep(jitter(25))
			for more := true; more; {
				select {
				case ticks <- struct{}{}:
				default:
					more = false
				}
			}
		}
	}()
	_, _ = io.Copy(io.Discard, os.Stdin)
	for site, name := range []string{"atMutex", "atChannel", "atSleep"} {
		fmt.Println("waited", os.Getpid(), 0, waited[site].Load(), 0, "main."+name)
	}
}
