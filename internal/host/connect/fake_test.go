package connect

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/host/addtarget"
)

// fakeKernel keeps a sysfs tree in a folder and acts as ib_srp does on it.
type fakeKernel struct {
	t     *testing.T
	class string
	via   netdev

	mu     sync.Mutex
	logins map[claim]string // to the SCSI host
	writes []string         // the port of each
	refuse func(port string) error
}

func newFakeKernel(t *testing.T) *fakeKernel {
	return &fakeKernel{t: t, class: t.TempDir(), logins: map[claim]string{}, via: netdev{name: "eth0"}}
}

func (k *fakeKernel) host(only string) *Host {
	h := NewHost(only)
	h.class, h.write = k.class, k.write
	h.route = func(addtarget.Line) (netdev, error) { return k.via, nil }
	return h
}

func (k *fakeKernel) put(dir string, files map[string]string) {
	for name, text := range files {
		path := filepath.Join(k.class, dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			k.t.Error(err)
		}
		if err := os.WriteFile(path, []byte(text+"\n"), 0o644); err != nil {
			k.t.Error(err)
		}
	}
}

func (k *fakeKernel) addPort(device, number, layer, gid, ndev string) {
	k.put("infiniband_srp/srp-"+device+"-"+number, map[string]string{"ibdev": device, "port": number})
	k.put("infiniband/"+device+"/ports/"+number, map[string]string{
		"state": "4: ACTIVE", "link_layer": layer, "gids/0": gid, "gid_attrs/ndevs/3": ndev,
	})
}

func (k *fakeKernel) write(path, text string) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	line := parse(k.t, text)
	device, number := read(filepath.Dir(path), "ibdev"), read(filepath.Dir(path), "port")
	key := claim{device + ":" + number, line.IDExt, line.IOCGUID, line.InitiatorExt}
	k.writes = append(k.writes, key.port)
	if k.logins[key] != "" {
		return kernelError{errno: unix.EEXIST}
	}
	if k.refuse != nil {
		if err := k.refuse(key.port); err != nil {
			return err
		}
	}
	files := map[string]string{
		"id_ext": hex64(line.IDExt), "ioc_guid": hex64(line.IOCGUID), "local_ib_device": device, "local_ib_port": number,
	}
	if line.Native() {
		files["orig_dgid"], files["service_id"] = formatGID(line.DGID), hex64(line.ServiceID)
	}
	k.logins[key] = fmt.Sprint("host", len(k.writes))
	k.put("scsi_host/"+k.logins[key], files)
	return nil
}

// hide and forget are the two steps in which the kernel removes logins.
func (k *fakeKernel) hide(scsiHost string) {
	if err := os.RemoveAll(filepath.Join(k.class, "scsi_host", scsiHost)); err != nil {
		k.t.Error(err)
	}
}

func (k *fakeKernel) forget(scsiHost string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for key, name := range k.logins {
		if name == scsiHost {
			delete(k.logins, key)
		}
	}
}

func (k *fakeKernel) setRefusal(refuse func(port string) error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.refuse = refuse
}

func (k *fakeKernel) counts() (logins, writes int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.logins), len(k.writes)
}

func parse(t *testing.T, text string) addtarget.Line {
	t.Helper()
	line, err := addtarget.Parse(text)
	if err != nil {
		t.Error(err)
	}
	return line
}
