package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/host/addtarget"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/host/probe"
)

const targetArg = "the target's ADDR:PORT or its add_target line"

// probeFlags are those of every command that logs in by itself.
type probeFlags struct {
	profile, guid, idExt string
	asJSON               bool
	timeout              time.Duration
}

// declare adds the flags that probe and bench share. Only probe has --profile.
func (f *probeFlags) declare(set *pflag.FlagSet) {
	set.StringVar(&f.guid, "guid", "", "the target's ioc_guid, as `HEX16`")
	set.StringVar(&f.idExt, "id-ext", "", "the target's id_ext, as `HEX16` (default as --guid)")
	set.BoolVar(&f.asJSON, "json", false, "print JSON")
	set.DurationVar(&f.timeout, "timeout", 30*time.Second, "give up after this `TIME` without an answer")
}

// options combines the flags with the target, which is an address or an add_target
// line. named is true if either gave the target's id_ext and ioc_guid.
func (f *probeFlags) options(target string) (opts probe.Options, named bool, err error) {
	switch {
	case strings.Contains(target, "\n"):
		return opts, false, errors.New("give one target at a time")
	case f.timeout <= 0:
		return opts, false, errors.New("--timeout must be above zero, such as 10s")
	}
	opts.Profile, err = initiator.ProfileNamed(f.profile)
	if err != nil {
		return opts, false, err
	}
	opts.Line, named, err = probe.ParseTarget(target)
	if err != nil {
		return opts, false, err
	}
	opts.Dial = probe.Dialer(opts.Line)
	switch {
	case f.guid+f.idExt == "":
		return opts, named, nil
	case named:
		return opts, false, errors.New("the line names the target's IDs already; leave out --guid and --id-ext")
	case f.guid == "":
		return opts, false, errors.New("--id-ext needs --guid as well")
	}
	guid, err := config.ParseGUID(f.guid)
	if err != nil {
		return opts, false, fmt.Errorf("--guid: %w", err)
	}
	idExt, err := config.ParseGUID(cmp.Or(f.idExt, f.guid))
	// ParseGUID refuses zero, which is no GUID but is a valid id_ext.
	zero := strings.Trim(strings.TrimPrefix(f.idExt, "0x"), "0:") == ""
	if err != nil && !zero {
		return opts, false, fmt.Errorf("--id-ext: %w", err)
	}
	opts.Line.IOCGUID, opts.Line.IDExt = uint64(guid), uint64(idExt)
	return opts, true, nil
}

// identify completes opts. Unless the user named the target's IDs, it takes them from
// the local daemon if that is the target (local is then true), and otherwise guesses
// the local adapter's GUID. It also notes whether this machine's kernel is logged in.
func identify(ctx context.Context, opts *probe.Options, named bool, daemon *admin.Client) (local bool, err error) {
	served, _, local := askLocalDaemon(ctx, daemon, opts.Line)
	switch {
	case named:
	case local:
		opts.Line = served
	default:
		opts.Line.IOCGUID, err = probe.AdapterGUID(ctx, opts.Dial)
		if err != nil {
			return false, err
		}
		opts.Line.IDExt = opts.Line.IOCGUID
	}
	opts.HostLoggedIn = probe.HostLoggedIn(os.DirFS("/sys"), opts.Line)
	return local, nil
}

// askLocalDaemon looks for a daemon on this machine that listens at the address of
// path. If there is one, it returns its add_target line and its refused logins.
func askLocalDaemon(ctx context.Context, daemon *admin.Client, path addtarget.Line) (_ addtarget.Line, _ []admin.Refusal, serves bool) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	status, _ := daemon.Status(ctx) // An error leaves it empty. Most hosts run no daemon.
	for _, text := range status.AddTarget {
		if line, err := addtarget.Parse(text); err == nil && line.Path() == path.Path() {
			return line, status.Refusals, true
		}
	}
	return addtarget.Line{}, nil, false
}
