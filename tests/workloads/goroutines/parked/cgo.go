package main

// #include <unistd.h>
// void parkInCallback(void);
// static inline void stay(void) { for (;;) pause(); }
// static inline void callBack(void) { parkInCallback(); }
import "C"

//export parkInCallback
func parkInCallback() { <-stop }

func init() {
	withCgo = []func(){func() { C.stay() }, func() { C.callBack() }}
}
