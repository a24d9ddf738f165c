// Sleeps in a system call under main.main, main.outer, main.middle and main.inner.
package main

import "syscall"

//go:noinline
func inner() {
	left := syscall.Timespec{Nsec: 30e6}
	for syscall.Nanosleep(&left, &left) != nil {
	}
}

//go:noinline
func middle() { inner() }

//go:noinline
func outer() { middle() }

func main() { outer() }
