package gvisor

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Each sandbox has four addresses of 198.18.0.0/15, which is set aside for tests and routed nowhere.
const slots = 1 << 15

func slotAddr(slot, nth int) netip.Addr {
	n := slot*4 + nth
	return netip.AddrFrom4([4]byte{198, byte(18 + n>>16), byte(n >> 8), byte(n)})
}

// newNetwork makes a network namespace, joined to this one by a veth. It has no name, so the kernel removes it and
// the veth once the file is closed and no process is left in it.
func newNetwork() (*os.File, netip.Addr, error) {
	namespace, err := newNamespace()
	if err != nil {
		return nil, netip.Addr{}, err
	}
	addr, err := connect(netns.NsHandle(namespace.Fd()))
	if err != nil {
		_ = namespace.Close()
	}
	return namespace, addr, err
}

func newNamespace() (namespace *os.File, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		var own netns.NsHandle
		if own, err = netns.Get(); err != nil {
			return
		}
		defer func() { _ = own.Close() }()
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			namespace, err = os.Open("/proc/thread-self/ns/net")
		}
		if netns.Set(own) == nil { // a thread that cannot come back stays locked, and ends here
			runtime.UnlockOSThread()
		}
	}()
	<-done
	return namespace, err
}

func connect(namespace netns.NsHandle) (netip.Addr, error) {
	veth, slot, err := addVeth(namespace)
	if err != nil {
		return netip.Addr{}, err
	}
	inside, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return netip.Addr{}, err
	}
	defer inside.Close()
	hostAddr, addr := slotAddr(slot, 1), slotAddr(slot, 2)
	if err := allowOnlyAnswers(veth, hostAddr); err != nil {
		return addr, fmt.Errorf("filtering its packets, which needs the kernel's sch_ingress and cls_bpf: %w", err)
	}
	return addr, errors.Join(
		raise(new(netlink.Handle), veth.Name, netip.PrefixFrom(hostAddr, 30)),
		raise(inside, veth.PeerName, netip.PrefixFrom(addr, 30)),
		raise(inside, "lo", netip.MustParsePrefix("127.0.0.1/8")),
	)
}

// addVeth takes a free slot. The link is named after it, so the kernel settles a race between processes.
func addVeth(peer netns.NsHandle) (veth *netlink.Veth, slot int, err error) {
	const tries = 200
	for range tries {
		slot = rand.IntN(slots)
		veth = netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.PeerName, veth.PeerNamespace = fmt.Sprintf("headway%d", slot), "eth0", netlink.NsFd(peer)
		if err = netlink.LinkAdd(veth); !errors.Is(err, unix.EEXIST) {
			break
		}
	}
	return veth, slot, err
}

func raise(namespace *netlink.Handle, name string, prefix netip.Prefix) error {
	link, err := namespace.LinkByName(name)
	if err != nil {
		return err
	}
	addr := &netlink.Addr{IPNet: &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), 32)}}
	return errors.Join(namespace.AddrReplace(link, addr), namespace.LinkSetUp(link))
}
