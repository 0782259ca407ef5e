package daemon_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	crand "crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
	"github.com/srptd/srptd/internal/daemon/handover"
)

// door is an address for the API. All of 127/8 is loopback, so tests that run at once need not share one.
type door string

func newDoor() door {
	return door(fmt.Sprintf("127.%d.%d.%d:9556", 1+rand.N(250), rand.N(256), 1+rand.N(250)))
}

func (d door) table() string {
	return fmt.Sprintf("[api]\nlisten = '%s'\ncertificate = '$D/api.crt'\nkey = '$D/api.key'\n", d)
}

// certify writes a new certificate for the name srptd, which curl then trusts alone.
func (r *rig) certify(lasts time.Duration) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), crand.Reader)
	r.must(err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "srptd"}, DNSNames: []string{"srptd"}, NotBefore: time.Now().Add(-48 * time.Hour), NotAfter: time.Now().Add(lasts)}
	certificate, err := x509.CreateCertificate(crand.Reader, template, template, key.Public(), key)
	r.must(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	r.must(errors.Join(err,
		os.WriteFile(r.path("api.crt"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o600),
		os.WriteFile(r.path("api.key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600)))
}

// curl takes a request like "POST /v1/disks {}", and returns the answer and "status N", or curl's complaint.
func (r *rig) curl(at door, secret, request string) string {
	words := append(strings.SplitN(request, " ", 3), "")
	out, _ := exec.CommandContext(r.ctx, "curl", "-qsS", "--noproxy", "*", "--connect-to", "::"+string(at), "--cacert", r.path("api.crt"),
		"-w", "status %{http_code}", "-H", "Authorization: Bearer "+secret, "-X", words[0], "--data-raw", words[2], "https://srptd"+words[1]).CombinedOutput()
	return string(out)
}

const (
	listDisks   = "GET /v1/disks"
	unconnected = "curl: (7)"
	untrusted   = "curl: (60)"
)

func (r *rig) overSocket() *rest.Client { return rest.NewClient(r.client.Do) }

func (r *rig) token(name string, grant api.Grant) (secret string) {
	r.Helper()
	made, err := r.overSocket().CreateToken(r.ctx, api.Caller{}, api.CreateToken{Name: name, Grant: grant})
	r.must(err)
	return made.Secret
}

var looker = api.Grant{ReadOnly: true}

func TestTokensOverTLS(t *testing.T) {
	at := newDoor()
	r := newPoolRig(t, oneDisk+at.table())
	r.certify(time.Hour)
	r.start()
	grant := api.Grant{Pools: []string{"p"}, Quota: 2 * mib, Hosts: []string{"h1"}}
	mine, other, reader := r.token("mine", grant), r.token("other", grant), r.token("reader", looker)
	const create = `POST /v1/disks {"name":"d","pool":"p","size_bytes":2097152}`
	for _, step := range [][]string{
		{"", listDisks, "status 401"},
		{"", "GET /v1/openapi.json", "status 401"},
		{reader, "GET /v1/openapi.json", "status 200", `"openapi":"3.`},
		{reader, create, "status 403"},
		{mine, create, "status 200", `"changed":true`, `"created_by":"token mine"`},
		{mine, create, "status 200", `"changed":false`},
		{mine, `POST /v1/disks {"name":"e","pool":"p","size_bytes":1048576}`, "status 507", "quota"},
		{mine, `POST /v1/maps {"disk":"d","host":"h1"}`, "status 200", `"lun":1`, `"wwid":"3`, "dest=192.0.2.1"},
		{mine, "GET /v1/disks/a", "status 404"},
		{other, "GET /v1/disks/d", "status 404"},
		{reader, listDisks, `"name":"a"`, `"name":"d"`},
		{reader, "GET /v1/pools", `"name":"p"`},
		{mine, `POST /v1/disks {"name":"e","path":"` + r.path("a.img") + `"}`, "status 403"},
		{mine, "POST /v1/reload {}", "status 403"},
		{reader, "GET /v1/status", "status 403"},
		{reader, "GET /v1/tokens", "status 403"},
		{reader, "GET /debug/pprof/", "status 403"},
	} {
		answer := r.curl(at, step[0], step[1])
		r.mentions(answer, step[2:]...)
		if strings.Contains(answer, r.dir) {
			t.Errorf("%s shows a path: %s", step[1], answer)
		}
	}
	r.equal("a write", r.login(11).write(1, 7), "good")

	rotated, err := r.overSocket().RotateToken(r.ctx, api.Caller{}, "mine")
	r.must(err)
	r.equal("the token's maker", rotated.Token.CreatedBy, fmt.Sprint("uid ", os.Getuid()))
	r.mentions(r.curl(at, mine, "GET /v1/disks/d"), "status 401")
	r.restart()
	r.mentions(r.curl(at, rotated.Secret, "GET /v1/disks/d"), "status 200")
	r.must(errOf(r.overSocket().RevokeToken(r.ctx, api.Caller{}, "mine")))
	r.mentions(r.curl(at, rotated.Secret, "GET /v1/disks/d"), "status 401")
	r.mentions(r.curl(at, r.token("mine", grant), "GET /v1/disks/d"), "status 404")
	r.login(11).expectData(1, 7)
}

func TestReloadAppliesTheAPITable(t *testing.T) {
	r, at, next := newRig(t, oneDisk).start(), newDoor(), newDoor()
	secret := r.token("t", looker)
	r.refuses(oneDisk+at.table(), "api.crt", "does not exist")
	r.certify(time.Hour)
	r.must(os.Chmod(r.path("api.key"), 0o644))
	r.refuses(oneDisk+at.table(), "chmod 600")
	r.must(os.Chmod(r.path("api.key"), 0o600))
	_, err := r.reload(oneDisk + at.table() + fmt.Sprintf("[target]\nlisten = ':%d'", takenPort))
	r.failsWith(err, "in use")
	r.mentions(r.curl(at, secret, listDisks), unconnected)
	r.mustReload(oneDisk + at.table())
	r.mentions(r.curl(at, secret, listDisks), "status 200")

	r.certify(time.Hour)
	r.mentions(r.curl(at, secret, listDisks), untrusted)
	r.mustReload(oneDisk + at.table())
	r.mentions(r.curl(at, secret, listDisks), "status 200")

	squatter, err := net.Listen("tcp", string(next))
	r.must(err)
	_, err = r.reload(oneDisk + next.table())
	r.failsWith(err, "cannot offer the API")
	r.must(errors.Join(squatter.Close(), os.WriteFile(r.path("api.key"), []byte("half written"), 0o600)))
	r.refuses(oneDisk+at.table(), "PEM")
	r.mentions(r.curl(at, secret, listDisks), "status 200")

	r.certify(time.Hour)
	r.mustReload(oneDisk + next.table())
	r.mentions(r.curl(at, secret, listDisks), unconnected)
	r.mentions(r.curl(next, secret, listDisks), "status 200")

	// Another spelling of the same address cannot be bound while the old one is.
	mapped := door("[::ffff:" + strings.Replace(string(next), ":", "]:", 1))
	r.mustReload(oneDisk + mapped.table())
	r.mentions(r.curl(next, secret, listDisks), "status 200")
	r.equal("the problems", r.problems(), "")

	r.certify(-time.Hour)
	r.mustReload(oneDisk + next.table())
	r.mentions(r.problems(), "certificate expired")
	r.mustReload(oneDisk)
	r.mentions(r.curl(next, secret, listDisks), unconnected)
	r.equal("the problems", r.problems(), "")
}

func TestTheAPISurvivesUpgrades(t *testing.T) {
	at := newDoor()
	u := newUpgrading(t, oneDisk+at.table())
	u.certify(time.Hour)
	u.start()
	secret := u.token("t", looker)
	u.must(os.Remove(u.path("api.key")))
	u.failsWith(errOf(u.upgrade()), "nothing has changed", "api.key")
	u.mentions(u.curl(at, secret, listDisks), "status 200")
	u.certify(time.Hour)
	u.mustUpgrade()
	u.mentions(u.curl(at, secret, listDisks), "status 200")

	// Something takes the address between the two processes.
	squatters := make(chan net.Listener, 1)
	u.see = func(m *handover.Message) bool {
		if m.Step == handover.StepReleased {
			squatter, _ := net.Listen("tcp", string(at))
			squatters <- squatter
		}
		return true
	}
	u.mustUpgrade()
	u.equal("a write", u.login(11).write(0, 7), "good")
	u.mentions(u.problems(), "cannot offer the API")
	u.must((<-squatters).Close())
	u.await("the API", func() bool { return u.problems() == "" })
	u.mentions(u.curl(at, secret, listDisks), "status 200")
}

func TestTokensFollowAFailover(t *testing.T) {
	a, b := newMachines(t, pairDisk)
	atA, atB := newDoor(), newDoor()
	for m, at := range map[*machine]door{a: atA, b: atB} {
		m.certify(time.Hour)
		m.configure(pairDisk + at.table())
	}
	a.startPair(b)
	secret := a.token("t", looker)
	a.mentions(a.curl(atA, secret, listDisks), "status 200")
	b.mentions(b.curl(atB, secret, listDisks), "status 503", string(admin.RoleStandby))
	b.refusedAs(api.Unavailable, errOf(b.overSocket().RevokeToken(b.ctx, api.Caller{}, "t")), "ask the active one")

	a.switchTo(b)
	a.mentions(a.curl(atA, secret, listDisks), "status 503")
	b.mentions(b.curl(atB, secret, listDisks), "status 200")
	b.must(errOf(b.overSocket().RevokeToken(b.ctx, api.Caller{}, "t")))
	b.switchTo(a)
	a.mentions(a.curl(atA, secret, listDisks), "status 401")
}

func TestABackupIsPipedThroughTheSocket(t *testing.T) {
	r := newPoolRig(t, "").startCopying()
	c, monday := r.overSocket(), api.SnapshotName{Disk: "d", Name: "monday"}
	r.create("d")
	r.createHost("h1", 11)
	r.mapDisk("d", "h1")
	r.equal("a write", r.login(11).write(0, 7), "good")
	r.must(errOf(c.CreateSnapshots(r.ctx, api.Caller{}, api.CreateSnapshots{Snapshots: []api.SnapshotName{monday}})))
	out, in := io.Pipe()
	go func() { in.CloseWithError(c.Export(r.ctx, api.Caller{}, monday, "", in)) }()
	r.must(errOf(c.Import(r.ctx, api.Caller{}, api.Import{Name: "copy", Pool: "p"}, out)))
	lun := r.mapDisk("copy", "h1").LUN
	r.login(11).expectData(lun, 7)
}
