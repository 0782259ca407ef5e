//go:build guest

package rdma_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/rdma"
	"github.com/srptd/srptd/tests/lab"
	"github.com/srptd/srptd/verbs"
)

func on(addrs ...netip.AddrPort) rdma.ListenConfig { return rdma.ListenConfig{Addrs: addrs} }

func wantNotReady(t testing.TB, err error, text string) {
	t.Helper()
	if !errors.Is(err, rdma.ErrNotReady) {
		t.Fatalf("got %v, want ErrNotReady", err)
	}
	lab.Contains(t, err.Error(), text)
}

func wantRefused(t testing.TB, w way) {
	t.Helper()
	p := call(t, w)
	p.await(t, srp.EventRejected)
	p.close()
}

func wantServed(t testing.TB, s *server, w way) {
	t.Helper()
	p := connect(t, s, w, true)
	p.ping(t)
	p.close()
}

func TestPortsAndEndpoints(t *testing.T) {
	siw.setUp(t)
	lab.AddLink(t, "plain0", "203.0.113.1/24")
	s := serve(t, rdma.ListenConfig{Native: rdma.NativeOn})
	want := []rdma.Endpoint{
		{Device: lab.Device, Port: 1, Link: srp.RoCE, Addr: at(lab.IPv4, 5555)},
		{Device: siw.device, Port: 1, Link: srp.IWARP, Addr: at(secondIP, 5555)},
		{Device: lab.Device, Port: 1, Link: srp.RoCE, Addr: at(lab.IPv6, 5555)},
		{Device: lab.Device, Port: 1, Link: srp.RoCE, Service: rdma.Service{GID: firstGID(t), PKey: 0xffff, ID: 0x13f15b3}},
	}
	if got := s.Endpoints(); !slices.Equal(got, want) {
		t.Errorf("endpoints\n%+v, want\n%+v", got, want)
	}
	got := s.Ports()[0]
	port := rdma.Port{
		Device: s.await(t, srp.EventDeviceAdded).Device.Info(), Number: 1, Link: srp.RoCE, State: verbs.PortActive,
		GID: firstGID(t), PKeys: []uint16{0xffff}, Addrs: []netip.Addr{rxe.source, rxe6.source},
	}
	guid := netip.MustParseAddr("::" + lab.Read(t, "/sys/class/infiniband/"+lab.Device+"/node_guid")).As16()
	var wantGUID srp.GUID
	for _, b := range guid {
		wantGUID = wantGUID<<8 | srp.GUID(b)
	}
	if !reflect.DeepEqual(got, port) || got.Device.GUID != wantGUID {
		t.Errorf("port\n%+v, want\n%+v with GUID %d", got, port, wantGUID)
	}
}

func TestReloadIsAllOrNothing(t *testing.T) {
	serve(t, on(at("0.0.0.0", 6000)))
	s := serve(t, on(at("0.0.0.0", 5555)))
	held, before := connect(t, s, rxe, true), s.Endpoints()

	// The first address displaces the old listener before the last one fails.
	err := s.Listen(on(at(lab.IPv4, 5555), at(lab.IPv6, 5555), at(lab.IPv4, 6000)))
	if !errors.Is(err, unix.EADDRINUSE) || errors.Is(err, rdma.ErrNotReady) {
		t.Fatalf("got %v", err)
	}
	lab.Contains(t, err.Error(), lab.IPv4+":6000", "choose another port")
	if got := s.Endpoints(); !slices.Equal(got, before) {
		t.Errorf("endpoints %+v, want %+v", got, before)
	}
	wantServed(t, s, rxe)
	wantRefused(t, rxe6)

	lab.Must(t, s.Listen(on(at(lab.IPv4, 5555), at(lab.IPv6, 5555))))
	wantServed(t, s, rxe)
	wantServed(t, s, rxe6)
	s.StopListening()
	wantRefused(t, rxe)
	held.ping(t)
}

func TestPortInUseIsFatal(t *testing.T) {
	every, one := at("0.0.0.0", 5555), at(lab.IPv4, 5555)
	holder, s := open(t), open(t)
	for _, clash := range [][2]rdma.ListenConfig{
		{on(every), on(every)}, {on(every), on(one)}, {on(one), on(every)}, {on(one), on(one)},
		{
			{Addrs: []netip.AddrPort{one}, Native: rdma.NativeOn},
			{Addrs: []netip.AddrPort{at(lab.IPv6, 5555)}, Native: rdma.NativeOn},
		},
	} {
		lab.Must(t, holder.Listen(clash[0]))
		if err := s.Listen(clash[1]); !errors.Is(err, unix.EADDRINUSE) || errors.Is(err, rdma.ErrNotReady) {
			t.Errorf("%v beside %v: got %v", clash[1], clash[0], err)
		}
	}
}

func TestListenersAreConfined(t *testing.T) {
	native.setUp(t)
	secondRXE.setUp(t)
	s := serve(t, rdma.ListenConfig{})
	wantRefused(t, native)

	lab.Must(t, s.Listen(rdma.ListenConfig{Native: rdma.NativeOn, Ports: []rdma.PortFilter{{Device: secondRXE.device, Port: 1}}}))
	wantRefused(t, rxe)
	wantRefused(t, native)
	wantServed(t, s, secondRXE)

	lab.Must(t, s.Listen(rdma.ListenConfig{Native: rdma.NativeOn, PKeys: []uint16{0x8001}}))
	wantRefused(t, native)
	wantServed(t, s, rxe)
	lab.Must(t, s.Listen(rdma.ListenConfig{Native: rdma.NativeOn, PKeys: []uint16{0x7fff}}))
	wantServed(t, s, native)
}

// remove deletes a device, which the kernel finishes only when this process has let go of it.
func (s *server) remove(t testing.TB, name string, release func()) {
	t.Helper()
	deletion := lab.Start(t, nil, "rdma", "link", "delete", name)
	lost := s.await(t, srp.EventDeviceLost)
	if lost.Device.Info().Name != name || lost.Err == nil {
		t.Fatalf("lost %s: %v", lost.Device.Info().Name, lost.Err)
	}
	release()
	lost.Device.Close()
	if status := deletion.Wait(t); status != 0 {
		t.Fatalf("rdma link delete: %s", deletion.Stderr())
	}
}

func TestDeviceReturnsWhileAnotherServes(t *testing.T) {
	for _, w := range []way{secondRXE, siw} {
		for name, cfg := range map[string]rdma.ListenConfig{"wildcard": {}, "specific": on(at(lab.IPv4, 5555), at(secondIP, 5555))} {
			t.Run(w.name+"/"+name, func(t *testing.T) {
				w.setUp(t)
				s := serve(t, cfg)
				other := connect(t, s, rxe, true)
				for range 2 {
					p := connect(t, s, w, true)
					p.ping(t)
					s.remove(t, w.device, p.close)
					s.awaitEndpoint(t, at(secondIP, 5555), false)
					other.ping(t)
					lab.Run(t, "rdma", "link", "add", w.device, "type", w.name, "netdev", secondLink)
					s.awaitEndpoint(t, at(secondIP, 5555), true)
				}
				wantServed(t, s, w)
			})
		}
	}
}

// Without a connection, no event of the device or of the connection manager tells of the removal.
func TestLastDeviceReturns(t *testing.T) {
	s := serve(t, rdma.ListenConfig{})
	for range 2 {
		wantServed(t, s, rxe)
		s.remove(t, lab.Device, func() {})
		// The device may report its loss before the fabric has looked again.
		lab.Eventually(t, "the fabric to miss the device", func() bool { return strings.Contains(fmt.Sprint(s.Err()), "no usable RDMA device") })
		wantNotReady(t, s.Err(), "no usable RDMA device")
		lab.Run(t, "rdma", "link", "add", lab.Device, "type", "rxe", "netdev", lab.Link)
		s.awaitEndpoint(t, at(lab.IPv4, 5555), true)
	}
	lab.Must(t, s.Err())
	wantServed(t, s, rxe)
}

func TestStartBeforeTheFabric(t *testing.T) {
	native.setUp(t)
	if !rerun(t) { // librdmacm must not have been used before
		return
	}
	const node = "/dev/infiniband/rdma_cm"
	lab.Must(t, os.Rename(node, node+".hidden"))
	s := open(t)
	s.remove(t, lab.Device, func() {})
	cfg := rdma.ListenConfig{Addrs: []netip.AddrPort{at(secondIP, 5555)}, Native: rdma.NativeOn}
	wantNotReady(t, s.Listen(cfg), "rdma link add")
	lab.Run(t, "rdma", "link", "add", lab.Device, "type", "rxe", "netdev", lab.Link)
	wantNotReady(t, s.Listen(cfg), "modprobe rdma_ucm")
	lab.Must(t, os.Rename(node+".hidden", node))
	lab.Eventually(t, "the native listener", func() bool { return len(s.Endpoints()) > 0 })
	wantNotReady(t, s.Err(), secondIP)
	wantServed(t, s, native)

	secondRXE.setUp(t)
	t.Cleanup(s.Close) // before the device is deleted
	s.awaitEndpoint(t, at(secondIP, 5555), true)
	lab.Must(t, s.Err())
	wantServed(t, s, secondRXE)
}

func TestRenamedDeviceIsServedUnderItsNewName(t *testing.T) {
	secondRXE.setUp(t)
	s := open(t)
	wantNotReady(t, s.Listen(rdma.ListenConfig{Ports: []rdma.PortFilter{{Device: "renamed"}}}), "no host can connect")
	lab.Run(t, "rdma", "dev", "set", secondRXE.device, "name", "renamed")
	defer lab.Run(t, "rdma", "dev", "set", "renamed", "name", secondRXE.device)
	s.await(t, srp.EventDeviceLost).Device.Close()
	s.awaitEndpoint(t, at(secondIP, 5555), true)
	wantServed(t, s, secondRXE)
	if keys := s.Ports()[1].PKeys; !slices.Equal(keys, []uint16{0xffff}) {
		t.Errorf("P_Keys %x", keys)
	}
}

func TestAddressComesAndGoes(t *testing.T) {
	const extra = "192.0.2.9"
	s := serve(t, rdma.ListenConfig{})
	<-s.Changed()
	lab.Run(t, "ip", "address", "add", extra+"/24", "dev", lab.Link)
	<-s.Changed()
	s.awaitEndpoint(t, at(extra, 5555), true)
	p := connect(t, s, byIP("extra", lab.Device, srp.RoCE, at(extra, 5555), nil), true)
	lab.Run(t, "ip", "address", "delete", extra+"/24", "dev", lab.Link)
	if event := s.await(t, srp.EventDisconnected); event.Conn != p.conn || event.Err == nil {
		t.Errorf("got %+v", event)
	}
	s.awaitEndpoint(t, at(extra, 5555), false)
}

func TestListenerFollowsItsAddress(t *testing.T) {
	const moving = "203.0.113.1"
	secondRXE.setUp(t)
	lab.Run(t, "ip", "address", "add", moving+"/24", "dev", lab.Link)
	s := open(t)
	_ = s.Listen(on(at(moving, 5555))) // the GID may come a moment after the address
	s.awaitEndpoint(t, at(moving, 5555), true)
	lab.Run(t, "ip", "address", "delete", moving+"/24", "dev", lab.Link)
	lab.Run(t, "ip", "address", "add", moving+"/24", "dev", secondLink)
	lab.Eventually(t, "the move", func() bool {
		return slices.ContainsFunc(s.Endpoints(), func(e rdma.Endpoint) bool { return e.Device == secondRXE.device })
	})
	wantServed(t, s, byIP("moved", secondRXE.device, srp.RoCE, at(moving, 5555), nil))
}

func TestPortDownAndUp(t *testing.T) {
	// On Linux 6.12, setting the link down breaks rxe's management queue pair for good.
	for _, c := range []struct {
		way
		down, up string
	}{{secondRXE, "carrier off", "carrier on"}, {siw, "down", "up"}} {
		w := c.way
		t.Run(w.name, func(t *testing.T) {
			w.setUp(t)
			s := serve(t, on(at(secondIP, 5555)))
			lab.Run(t, "ip", strings.Fields("link set "+secondLink+" "+c.down)...)
			if event := s.await(t, srp.EventPortDown); event.Device.Info().Name != w.device || event.Port != 1 {
				t.Errorf("got %+v", event)
			}
			s.awaitEndpoint(t, at(secondIP, 5555), false)
			lab.Run(t, "ip", strings.Fields("link set "+secondLink+" "+c.up)...)
			s.awaitEndpoint(t, at(secondIP, 5555), true)
			wantServed(t, s, w)
		})
	}
}
