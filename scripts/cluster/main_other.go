//go:build !linux

package main

import "log"

func main() { log.Fatal("this machine cannot run a cluster: the nodes need Linux") }
