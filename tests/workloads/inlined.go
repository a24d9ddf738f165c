// Sleeps in a system call under main.holder, into which main.middle and main.leaf are inlined.
package main

import "syscall"

func leaf(time *syscall.Timespec) {
	syscall.Nanosleep(time, nil) // in leaf
}

func middle(time *syscall.Timespec) {
	leaf(time)
}

//go:noinline
func holder() {
	time := syscall.Timespec{Nsec: 100_000_000}
	middle(&time)
}

func main() {
	holder()
}
