package capture

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/nftables"
	nl "github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
)

const (
	// timeout bounds one call's conversation with the kernel.
	timeout = 30 * time.Second
	// socketBuffer has room for a transaction of maxRules and for its answers.
	// It is a limit, not an allocation.
	socketBuffer = 32 << 20
)

// closing bounds the sockets that are being closed in the background.
var closing = make(chan struct{}, 256)

// A kernel is the netlink sockets of one namespace, for the length of one call,
// on a thread inside that namespace.
type kernel struct {
	nft *nftables.Conn
	// raw is nft's socket, for what that library reads only in part.
	raw   *nl.Conn
	route *netlink.Handle
	wrote bool
	// sparedRoutes says that routes were left for Istio's rules, whose removal may not be announced.
	sparedRoutes bool
	// routing is what has been read since the last change to it.
	routing map[family]foundRouting
}

func inside(ns *sandbox.Netns, what string, f func(*kernel) error) error {
	err := ns.Do(func() (err error) {
		k := &kernel{routing: map[family]foundRouting{}}
		if k.route, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
			return err
		}
		defer k.route.Close()
		k.nft, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(c *nl.Conn) error {
			k.raw = c
			return nil
		}))
		if err != nil {
			return fmt.Errorf("reach nftables: %w", err)
		}
		defer k.close()
		err = errors.Join(k.route.SetSocketTimeout(timeout), k.raw.SetDeadline(time.Now().Add(timeout)),
			k.raw.SetReadBuffer(socketBuffer), k.raw.SetWriteBuffer(socketBuffer))
		if err != nil {
			return err
		}
		return f(k)
	})
	if err != nil {
		return fmt.Errorf("%s in %v: %w", what, ns.ID(), err)
	}
	return nil
}

// close does not wait after a transaction: the kernel holds that close until
// whatever was deleted has been freed, which takes an RCU grace period.
func (k *kernel) close() {
	if !k.wrote {
		k.raw.Close()
		return
	}
	closeLater(func() { k.raw.Close() })
}

func closeLater(closeSockets func()) {
	closing <- struct{}{}
	go func() {
		closeSockets()
		<-closing
	}()
}

// commit sends the queued changes as one transaction.
func (k *kernel) commit() error {
	k.wrote = true
	err := k.nft.Flush()
	if err == nil {
		return nil
	}
	// One fault fails every later message too, each with a line of its own.
	first, _, _ := strings.Cut(err.Error(), "\n")
	return fmt.Errorf("the kernel refused the nftables transaction (docs/capture.md lists the features that it needs): %s", first)
}

// generation returns a number that each transaction in the namespace advances by one.
func (k *kernel) generation() (uint32, error) {
	messages, err := k.raw.Execute(nl.Message{
		Header: nl.Header{Type: nl.HeaderType(unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_GETGEN), Flags: nl.Request},
		Data:   []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, 0},
	})
	if err != nil || len(messages) != 1 || len(messages[0].Data) < 4 {
		return 0, fmt.Errorf("read the nftables generation: %w", cmp.Or(err, error(unix.EBADMSG)))
	}
	return attrs(messages[0].Data[4:]).number(unix.NFTA_GEN_ID), nil
}

// tableAttr names the table in messages about tables, chains and rules alike.
const tableAttr = unix.NFTA_TABLE_NAME

// dump lists a family's tables, chains or rules, of one table unless that is "".
func (k *kernel) dump(request int, f nftables.TableFamily, table string) ([]attrs, error) {
	data := []byte{byte(f), unix.NFNETLINK_V0, 0, 0}
	if table != "" {
		filter, err := nl.MarshalAttributes([]nl.Attribute{{Type: tableAttr, Data: []byte(table + "\x00")}})
		if err != nil {
			return nil, err
		}
		data = append(data, filter...)
	}
	messages, err := k.raw.Execute(nl.Message{
		Header: nl.Header{Type: nl.HeaderType(unix.NFNL_SUBSYS_NFTABLES<<8 | request), Flags: nl.Request | nl.Dump},
		Data:   data,
	})
	if err != nil {
		return nil, fmt.Errorf("read nftables: %w", err)
	}
	var found []attrs
	for _, m := range messages {
		if len(m.Data) < 4 {
			continue
		}
		// The kernel heeds the filter only for rules.
		if a := attrs(m.Data[4:]); table == "" || a.text(tableAttr) == table {
			found = append(found, a)
		}
	}
	return found, nil
}
