// Package fakeapi is an api.Service and api.Tokens that only records its calls, for tests of what lies before one.
package fakeapi

import (
	"context"
	"encoding/json"
	"io"
	"sync"

	"github.com/srptd/srptd/internal/api"
)

// Service answers each call with the zero value, unless it is told otherwise.
type Service struct {
	// Answer, if set, is given a method's name. It returns nil, an error, or that method's kind of answer.
	Answer func(method string) any
	// Stream, if set, does the work of Export, which gives it to, and of Import, which gives it from.
	Stream func(ctx context.Context, to io.Writer, from io.Reader) error

	mu     sync.Mutex
	calls  []string
	caller api.Caller
}

// Calls returns those since it was last asked, each like `ResizeDisk ["a",512]`.
func (s *Service) Calls() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	calls := s.calls
	s.calls = nil
	return calls
}

// Caller returns who called last.
func (s *Service) Caller() api.Caller {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.caller
}

func record[Answer any](s *Service, method string, by api.Caller, args ...any) (answer Answer, err error) {
	text, err := json.Marshal(append([]any{}, args...))
	s.mu.Lock()
	s.calls, s.caller = append(s.calls, method+" "+string(text)), by
	s.mu.Unlock()
	if s.Answer == nil {
		return answer, err
	}
	switch told := s.Answer(method).(type) {
	case error:
		err = told
	case Answer:
		answer = told
	}
	return answer, err
}

func (s *Service) Export(ctx context.Context, by api.Caller, snapshot api.SnapshotName, since string, to io.Writer) error {
	_, err := record[struct{}](s, "Export", by, snapshot, since)
	if err == nil && s.Stream != nil {
		err = s.Stream(ctx, to, nil)
	}
	return err
}

func (s *Service) Import(ctx context.Context, by api.Caller, request api.Import, body io.Reader) (api.DiskOutcome, error) {
	outcome, err := record[api.DiskOutcome](s, "Import", by, request)
	if err == nil && s.Stream != nil {
		err = s.Stream(ctx, nil, body)
	}
	return outcome, err
}

func (s *Service) Pools(_ context.Context, by api.Caller) ([]api.Pool, error) {
	return record[[]api.Pool](s, "Pools", by)
}

func (s *Service) Disks(_ context.Context, by api.Caller) ([]api.Disk, error) {
	return record[[]api.Disk](s, "Disks", by)
}

func (s *Service) Disk(_ context.Context, by api.Caller, name string) (api.Disk, error) {
	return record[api.Disk](s, "Disk", by, name)
}

func (s *Service) CreateDisk(_ context.Context, by api.Caller, request api.CreateDisk) (api.DiskOutcome, error) {
	return record[api.DiskOutcome](s, "CreateDisk", by, request)
}

func (s *Service) ResizeDisk(_ context.Context, by api.Caller, name string, size int64) (api.DiskOutcome, error) {
	return record[api.DiskOutcome](s, "ResizeDisk", by, name, size)
}

func (s *Service) DeleteDisk(_ context.Context, by api.Caller, name string, snapshots bool) (api.Outcome, error) {
	return record[api.Outcome](s, "DeleteDisk", by, name, snapshots)
}

func (s *Service) ForgetGateway(_ context.Context, by api.Caller, pool string, gateway int) (api.Outcome, error) {
	return record[api.Outcome](s, "ForgetGateway", by, pool, gateway)
}

func (s *Service) ForgetDisk(_ context.Context, by api.Caller, name string) (api.Outcome, error) {
	return record[api.Outcome](s, "ForgetDisk", by, name)
}

func (s *Service) MoveDisk(_ context.Context, by api.Caller, name string, request api.MoveDisk) (api.DiskOutcome, error) {
	return record[api.DiskOutcome](s, "MoveDisk", by, name, request)
}

func (s *Service) CancelMove(_ context.Context, by api.Caller, name string) (api.Outcome, error) {
	return record[api.Outcome](s, "CancelMove", by, name)
}

func (s *Service) Snapshots(_ context.Context, by api.Caller, disk string) ([]api.Snapshot, error) {
	return record[[]api.Snapshot](s, "Snapshots", by, disk)
}

func (s *Service) CreateSnapshots(_ context.Context, by api.Caller, request api.CreateSnapshots) (api.SnapshotsOutcome, error) {
	return record[api.SnapshotsOutcome](s, "CreateSnapshots", by, request)
}

func (s *Service) DeleteSnapshot(_ context.Context, by api.Caller, snapshot api.SnapshotName) (api.Outcome, error) {
	return record[api.Outcome](s, "DeleteSnapshot", by, snapshot)
}

func (s *Service) Rollback(_ context.Context, by api.Caller, snapshot api.SnapshotName) (api.DiskOutcome, error) {
	return record[api.DiskOutcome](s, "Rollback", by, snapshot)
}

func (s *Service) Hosts(_ context.Context, by api.Caller) ([]api.Host, error) {
	return record[[]api.Host](s, "Hosts", by)
}

func (s *Service) CreateHost(_ context.Context, by api.Caller, request api.CreateHost) (api.HostOutcome, error) {
	return record[api.HostOutcome](s, "CreateHost", by, request)
}

func (s *Service) DeleteHost(_ context.Context, by api.Caller, name string) (api.Outcome, error) {
	return record[api.Outcome](s, "DeleteHost", by, name)
}

func (s *Service) Map(_ context.Context, by api.Caller, request api.CreateMap) (api.MapOutcome, error) {
	return record[api.MapOutcome](s, "Map", by, request)
}

func (s *Service) Unmap(_ context.Context, by api.Caller, disk, host string) (api.Outcome, error) {
	return record[api.Outcome](s, "Unmap", by, disk, host)
}

func (s *Service) Tokens(_ context.Context, by api.Caller) ([]api.Token, error) {
	return record[[]api.Token](s, "Tokens", by)
}

func (s *Service) CreateToken(_ context.Context, by api.Caller, request api.CreateToken) (api.TokenOutcome, error) {
	return record[api.TokenOutcome](s, "CreateToken", by, request)
}

func (s *Service) UpdateToken(_ context.Context, by api.Caller, name string, grant api.Grant) (api.TokenOutcome, error) {
	return record[api.TokenOutcome](s, "UpdateToken", by, name, grant)
}

func (s *Service) RotateToken(_ context.Context, by api.Caller, name string) (api.TokenOutcome, error) {
	return record[api.TokenOutcome](s, "RotateToken", by, name)
}

func (s *Service) RevokeToken(_ context.Context, by api.Caller, name string) (api.Outcome, error) {
	return record[api.Outcome](s, "RevokeToken", by, name)
}
