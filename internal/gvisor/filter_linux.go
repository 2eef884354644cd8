package gvisor

import (
	"encoding/binary"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// answersOnly passes ARP, and TCP segments to the host that acknowledge or reset, as the first of a connection does not.
func answersOnly(host netip.Addr) []bpf.Instruction {
	const (
		etherType, ip                      = 12, 14
		fragment, protocol, to, tcpFlags   = ip + 6, ip + 9, ip + 16, ip + 20 + 13
		fragmentBits, acknowledges, resets = 0x3fff, 0x10, 0x04
	)
	return []bpf.Instruction{
		bpf.LoadAbsolute{Off: etherType, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.ETH_P_ARP, SkipTrue: 13},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.ETH_P_IP, SkipTrue: 13},
		bpf.LoadExtension{Num: bpf.ExtLen}, // a load beyond the packet's end would pass it
		bpf.JumpIf{Cond: bpf.JumpLessThan, Val: ip + 40, SkipTrue: 11},
		bpf.LoadAbsolute{Off: ip, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: 0x45, SkipTrue: 9}, // version 4, with a header of 20 bytes
		bpf.LoadAbsolute{Off: fragment, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: fragmentBits, SkipTrue: 7},
		bpf.LoadAbsolute{Off: protocol, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.IPPROTO_TCP, SkipTrue: 5},
		bpf.LoadAbsolute{Off: to, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: binary.BigEndian.Uint32(host.AsSlice()), SkipTrue: 3},
		bpf.LoadAbsolute{Off: tcpFlags, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpBitsNotSet, Val: acknowledges | resets, SkipTrue: 1},
		bpf.RetConstant{Val: uint32(netlink.TC_ACT_OK)},
		bpf.RetConstant{Val: uint32(netlink.TC_ACT_SHOT)},
	}
}

// allowOnlyAnswers filters what the host takes from the veth. Unlike a firewall's rules, this goes away with the link.
func allowOnlyAnswers(veth netlink.Link, host netip.Addr) error {
	index := veth.Attrs().Index
	ingress := &netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Parent: netlink.HANDLE_INGRESS, Handle: netlink.MakeHandle(0xffff, 0)}}
	if err := netlink.QdiscAdd(ingress); err != nil {
		return err
	}
	program, err := bpf.Assemble(answersOnly(host))
	if err != nil {
		return err
	}
	code, err := binary.Append(nil, binary.NativeEndian, program)
	if err != nil {
		return err
	}
	// The library's own filter takes only eBPF, which needs more rights.
	request := nl.NewNetlinkRequest(unix.RTM_NEWTFILTER, unix.NLM_F_CREATE|unix.NLM_F_EXCL|unix.NLM_F_ACK)
	request.AddData(&nl.TcMsg{Ifindex: int32(index), Parent: ingress.Handle, Info: netlink.MakeHandle(1, nl.Swap16(unix.ETH_P_ALL))})
	request.AddData(nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("bpf")))
	options := nl.NewRtAttr(nl.TCA_OPTIONS, nil)
	options.AddRtAttr(nl.TCA_BPF_OPS_LEN, nl.Uint16Attr(uint16(len(program))))
	options.AddRtAttr(nl.TCA_BPF_OPS, code)
	options.AddRtAttr(nl.TCA_BPF_FLAGS, nl.Uint32Attr(nl.TCA_BPF_FLAG_ACT_DIRECT))
	request.AddData(options)
	_, err = request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}
