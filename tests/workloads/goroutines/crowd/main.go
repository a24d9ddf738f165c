// usage: crowd N. Parks N goroutines, and passes a token among them all without a pause. For each line
// of input it prints how many passes it has made, and its CPU time in nanoseconds.
package main

import (
	"bufio"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
)

var passes atomic.Int64

//go:noinline
func relay(from, to chan int) {
	for token := range from {
		passes.Add(1)
		to <- token
	}
}

//go:noinline
func stand(by chan int) { <-by }

func main() {
	count, _ := strconv.Atoi(os.Args[1])
	// One in ten is in the ring.
	first, never := make(chan int, 1), make(chan int)
	from := first
	for i := 1; i <= count; i++ {
		switch {
		case i%10 != 0:
			go stand(never)
		case i+10 > count:
			go relay(from, first)
		default:
			to := make(chan int, 1)
			go relay(from, to)
			from = to
		}
	}
	first <- 1
	fmt.Println("ready")
	for lines, input := 1, bufio.NewScanner(os.Stdin); input.Scan(); lines++ {
		var usage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
		fmt.Printf("line %d: %d %d\n", lines, passes.Load(), usage.Utime.Nano()+usage.Stime.Nano())
	}
}
