// Keeps Go's runtime without work until its input closes.
package main

import (
	"fmt"
	"io"
	"os"
	"time"
)

func main() {
	for range [8]int{} {
		go func() {
			for {
				time.Sleep(100 * time.Millisecond)
			}
		}()
	}
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
}
