// Command ambit-cni is the chained CNI plugin that holds a new pod back until the
// node agent has captured its traffic.
package main

import "github.com/ambit-mesh/ambit/agent/plugin"

func main() { plugin.Main() }
