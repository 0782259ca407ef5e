package srp_test

import (
	"fmt"
	"math"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/host/load"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

// limited is a rig with two disks, two pollers, and the host entries "a" and "b".
// Its clock is the bubble's, so rates are exact however busy the machine is.
type limited struct {
	*rig
	server *scsi.Server
	disk   *scsi.Disk // LUN 0
	a, b   *memfabric.Host
}

func withLimits(t *testing.T, test func(*limited)) {
	t.Helper()
	l := &limited{}
	srptest.Run(t, memfabric.Generous(), config{Disks: 2, Options: func(o *srp.Options) { l.server = o.Server }}, func(r *rig) {
		l.rig, l.disk, l.a, l.b = r, r.LUNs[0].Disk, r.NewHost(), r.NewHost()
		entry := func(name string, ip netip.Addr) srp.Host {
			return srp.Host{Name: name, Allow: []srp.Rule{{Prefix: netip.PrefixFrom(ip, ip.BitLen())}}, LUNs: r.LUNs}
		}
		r.SetPolicy(srp.Policy{Hosts: []srp.Host{entry("a", l.a.IP()), entry("b", l.b.IP())}})
		test(l)
	})
}

// demand is a host that wants all it can get.
type demand struct {
	host                      *memfabric.Host
	lun, kib, depth, channels int
	pattern                   load.Pattern
}

// rates runs the demands together and returns what each got from the end of the
// first second, when it calls then, to the end of the fourth.
func (l *limited) rates(then func(), demands ...demand) []load.Rate {
	rates := make([]load.Rate, len(demands))
	var wg sync.WaitGroup
	for i, d := range demands {
		job := load.Job{
			LUN: d.lun, Pattern: d.pattern, BlockSize: d.kib << 10, Depth: d.depth, Channels: d.channels,
			Duration: 4100 * time.Millisecond, Timeout: time.Minute, DestroyData: true,
		}
		progress := func(elapsed time.Duration, rate load.Rate) {
			if elapsed > time.Second {
				rates[i].IOPS += rate.IOPS / 3
				rates[i].BytesPerSecond += rate.BytesPerSecond / 3
			}
		}
		login := options{Target: srptest.TargetID, Extension: uint64(i + 1)}
		wg.Go(func() {
			if _, err := load.Run(l.Context(), load.Options{Job: job, Dial: d.host.Dialer(l.Device, 1), Login: login, Progress: progress}); err != nil {
				l.Error(err)
			}
		})
		synctest.Wait() // Logins that do not overlap spread each host over the pollers.
	}
	time.Sleep(time.Second)
	if then != nil {
		then()
	}
	wg.Wait()
	return rates
}

func (l *limited) wantNear(what string, got, want float64) {
	l.Helper()
	if math.Abs(got-want) > want/20 {
		l.Errorf("%s is %.1f, want %.1f within 5%%", what, got, want)
	}
}

// queue sends n reads of LUN 0, and lets the target take them in.
func (l *limited) queue(c *session, n int) (tasks []*initiator.Task) {
	for range n {
		tasks = append(tasks, start(l.rig, c, read(0, 0, block)))
	}
	synctest.Wait()
	return tasks
}

// wantWithin requires that f takes no longer on the bubble's clock.
func (l *limited) wantWithin(limit time.Duration, what string, f func()) {
	l.Helper()
	begin := time.Now()
	f()
	if time.Since(begin) > limit {
		l.Errorf("%s took %s, want at most %s", what, time.Since(begin), limit)
	}
}

func TestLimitsHoldAcrossPollers(t *testing.T) {
	for name, c := range map[string]struct {
		rate    scsi.Rate
		kib     int
		pattern load.Pattern
		iops    float64
	}{
		"commands":         {scsi.Rate{CommandsPerSecond: 200}, 4, load.RandomRead, 200},
		"bytes read":       {scsi.Rate{BytesPerSecond: 4 << 20}, 64, load.Read, 64},
		"bytes written":    {scsi.Rate{BytesPerSecond: 4 << 20}, 64, load.Write, 64},
		"immediate bytes":  {scsi.Rate{BytesPerSecond: 512 << 10}, 4, load.RandomWrite, 128},
		"commands tighter": {scsi.Rate{CommandsPerSecond: 50, BytesPerSecond: 4 << 20}, 64, load.Read, 50},
		"bytes tighter":    {scsi.Rate{CommandsPerSecond: 100, BytesPerSecond: 4 << 20}, 64, load.Read, 64},
	} {
		t.Run(name+"/one disk with two hosts", func(t *testing.T) {
			withLimits(t, func(l *limited) {
				l.disk.SetRate(c.rate)
				got := l.rates(nil, demand{l.a, 0, c.kib, 8, 2, c.pattern}, demand{l.b, 0, c.kib, 8, 2, c.pattern})
				l.wantNear("the disk's IOPS", got[0].IOPS+got[1].IOPS, c.iops)
			})
		})
		t.Run(name+"/one host with two disks", func(t *testing.T) {
			withLimits(t, func(l *limited) {
				l.server.SetHostRate("a", c.rate)
				got := l.rates(nil, demand{l.a, 0, c.kib, 8, 2, c.pattern}, demand{l.a, 1, c.kib, 8, 2, c.pattern})
				l.wantNear("the host's IOPS", got[0].IOPS+got[1].IOPS, c.iops)
			})
		})
	}
}

func TestHostsGetEqualSharesOfADisk(t *testing.T) {
	withLimits(t, func(l *limited) {
		unequal := []demand{{l.a, 0, 4, 1, 1, load.RandomRead}, {l.b, 0, 128, 16, 2, load.Write}}
		l.disk.SetRate(scsi.Rate{CommandsPerSecond: 100})
		for i, got := range l.rates(nil, unequal...) {
			l.wantNear(fmt.Sprint("the IOPS of host ", i), got.IOPS, 50)
		}
		l.disk.SetRate(scsi.Rate{BytesPerSecond: 4 << 20})
		for i, got := range l.rates(nil, unequal...) {
			l.wantNear(fmt.Sprint("the bandwidth of host ", i), got.BytesPerSecond, 2<<20)
		}
	})
}

func TestAShareThatOneHostCannotUseGoesToTheOther(t *testing.T) {
	withLimits(t, func(l *limited) {
		l.disk.SetRate(scsi.Rate{CommandsPerSecond: 200})
		l.server.SetHostRate("a", scsi.Rate{CommandsPerSecond: 40})
		got := l.rates(nil, demand{l.a, 0, 4, 32, 1, load.Read}, demand{l.b, 0, 4, 4, 1, load.Read})
		l.wantNear("the limited host's IOPS", got[0].IOPS, 40)
		l.wantNear("the other's IOPS", got[1].IOPS, 160)
	})
}

func TestANewLimitIsInForceAndSharedAtOnce(t *testing.T) {
	for _, change := range [][2]int64{{10, 400}, {400, 100}} {
		withLimits(t, func(l *limited) {
			l.disk.SetRate(scsi.Rate{CommandsPerSecond: change[0]})
			set := func() { l.disk.SetRate(scsi.Rate{CommandsPerSecond: change[1]}) }
			for i, got := range l.rates(set, demand{l.a, 0, 4, 1, 1, load.Read}, demand{l.b, 0, 4, 32, 2, load.Read}) {
				l.wantNear(fmt.Sprintf("after the change %v, the IOPS of host %d", change, i), got.IOPS, float64(change[1])/2)
			}
		})
	}
}

// eachLimit runs a test with host a held to one command a second, by each kind of limit.
func eachLimit(t *testing.T, test func(l *limited, set func(scsi.Rate))) {
	for name, setter := range map[string]func(*limited, scsi.Rate){
		"disk": func(l *limited, rate scsi.Rate) { l.disk.SetRate(rate) },
		"host": func(l *limited, rate scsi.Rate) { l.server.SetHostRate("a", rate) },
	} {
		t.Run(name, func(t *testing.T) {
			withLimits(t, func(l *limited) {
				setter(l, scsi.Rate{CommandsPerSecond: 1})
				test(l, func(rate scsi.Rate) { setter(l, rate) })
			})
		})
	}
}

// backlog logs host a in, spends what its limit allows, and leaves n reads waiting.
func (l *limited) backlog(n int) (*session, []*initiator.Task) {
	c := l.Login(l.a, keep)
	l.Must(do(l.rig, c, read(0, 0, block), make([]byte, block)).Err())
	tasks := l.queue(c, n)
	if c.Poll() != nil {
		l.Fatal("a command did not wait for the limit")
	}
	return c, tasks
}

func TestRemovingALimitFreesWaitingCommands(t *testing.T) {
	eachLimit(t, func(l *limited, set func(scsi.Rate)) {
		first, waiting := l.backlog(10)
		second := l.Login(l.a, keep) // On the other poller.
		more := l.queue(second, 10)
		set(scsi.Rate{})
		l.wantWithin(0, "the backlog", func() {
			for i := range waiting {
				l.Must(await(l.rig, first, waiting[i]).Err())
				l.Must(await(l.rig, second, more[i]).Err())
			}
			wantWorking(l.rig, first)
		})
	})
}

func TestALimitHoldsNeitherProbesNorOthers(t *testing.T) {
	eachLimit(t, func(l *limited, _ func(scsi.Rate)) {
		c, _ := l.backlog(10)
		l.wantWithin(0, "what the limit does not cover", func() {
			l.Must(c.Ready(l.Ctx(), initiator.LUN(0)))
			_, err := c.Inquiry(l.Ctx(), initiator.LUN(0))
			l.Must(err)
			_, err = c.Capacity(l.Ctx(), initiator.LUN(0))
			l.Must(err)
			l.Must(l.Login(l.b, options{}).Read(l.Ctx(), initiator.LUN(1), 0, block, make([]byte, block)))
		})
	})
}

func TestAbortOfACommandThatWaitsForALimit(t *testing.T) {
	eachLimit(t, func(l *limited, _ func(scsi.Rate)) {
		c, waiting := l.backlog(2)
		l.wantWithin(0, "the abort", func() { l.Must(c.Manage(l.Ctx(), wire.AbortTask, initiator.LUN(0), waiting[0].Tag())) })
		if got := await(l.rig, c, waiting[0]).Outcome; got != initiator.Aborted {
			l.Errorf("the victim's outcome is %v", got)
		}
		l.wantWithin(time.Second, "the next command", func() { l.Must(await(l.rig, c, waiting[1]).Err()) })
		wantAllCredits(l.rig, c)
	})
}

func TestResetOfCommandsThatWaitForALimit(t *testing.T) {
	eachLimit(t, func(l *limited, _ func(scsi.Rate)) {
		c, waiting := l.backlog(10)
		other := l.Login(l.a, keep)
		l.wantWithin(0, "the reset", func() {
			l.Must(other.Manage(l.Ctx(), wire.ResetLUN, initiator.LUN(0), 0))
			for _, task := range waiting {
				if got := await(l.rig, c, task).Status; got != initiator.TaskAborted {
					l.Errorf("a waiting command ended with %v", got)
				}
			}
		})
		wantAllCredits(l.rig, c)
	})
}

func TestDisconnectDropsWritesThatWaitForALimit(t *testing.T) {
	eachLimit(t, func(l *limited, set func(scsi.Rate)) {
		c, _ := l.backlog(10)
		start(l.rig, c, write(0, 8, block))
		synctest.Wait()
		c.Close()
		wantChannels(l.rig, 0)
		set(scsi.Rate{})
		l.Settle()
		wantData(l.rig, l.Login(l.b, options{}), read(0, 8, block), make([]byte, block))
	})
}

// A host that is charged for aborted commands falls further behind with each retry.
func TestAbortedCommandsCostAHostNothing(t *testing.T) {
	withLimits(t, func(l *limited) {
		l.disk.SetRate(scsi.Rate{CommandsPerSecond: 10})
		c, _ := l.backlog(20)
		l.queue(l.Login(l.b, options{}), 20)
		l.Must(c.Manage(l.Ctx(), wire.AbortTaskSet, initiator.LUN(0), 0))
		l.wantWithin(200*time.Millisecond, "the retry", func() { l.Must(await(l.rig, c, l.queue(c, 1)[0]).Err()) })
	})
}
