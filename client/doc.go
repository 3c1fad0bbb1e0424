// Package client subscribes to an ambit server, or to istiod, over delta xDS.
//
// A [Client] holds a copy of the resources that the server gives it. [Client.Run]
// keeps that copy current over one stream, and tells a [Handler] what each
// response added, changed and removed. When the stream breaks, the client keeps
// what it has, reconnects, and names the versions it holds, so the handler sees
// only real differences, whichever replica answers. [Fetch] reads the state once.
//
// The client queues nothing. While a handler runs no response is read, so a slow
// handler makes the server merge changes or drop the stream.
package client
