// Goroutines that change between two chains of calls as fast as they can, until the input closes. A
// stack with frames of both has never existed.
package main

import (
	"fmt"
	"io"
	"os"
)

//go:noinline
func red(depth int, ball chan int) {
	if depth == 0 {
		ball <- 1
	} else {
		red(depth-1, ball)
	}
}

//go:noinline
func blue(depth int, ball chan int) {
	if depth == 0 {
		<-ball
	} else {
		blue(depth-1, ball)
	}
}

func play(first, second func(int, chan int), ball chan int) {
	for {
		first(40, ball)
		second(40, ball)
	}
}

func main() {
	ball := make(chan int)
	go play(red, blue, ball)
	go play(blue, red, ball)
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
}
