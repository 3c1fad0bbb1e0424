package controllers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	// writeRate and writeBurst bound a job's writes a second.
	writeRate  = 50
	writeBurst = 100
	// An object whose write fails is tried again after a wait that doubles, between these two.
	minRetry = 20 * time.Millisecond
	maxRetry = 30 * time.Second

	// CodeFailing is for a job that cannot take its lock, or write a status.
	CodeFailing = "controller-failing"
)

// A job keeps one field of some objects current, while it holds a lock.
type job struct {
	name  string
	lock  lock
	renew time.Duration
	mesh  Mesh
	log   *slog.Logger
	// all returns the objects, in the order in which to take them.
	all  func() []fact.Key
	sync func(context.Context, *term, fact.Key) error

	mu sync.Mutex
	// term is nil unless the lock is held.
	term             *term
	lockErr          error
	failing          map[fact.Key]error
	writes, failures uint64
}

// A term lasts for as long as a job holds its lock.
type term struct {
	*job
	began time.Time
	end   context.CancelFunc
	// queue has each object at most once.
	queue   workqueue.TypedRateLimitingInterface[fact.Key]
	limiter *rate.Limiter
}

// run competes for the lock whenever the replica is current, until ctx ends.
func (j *job) run(ctx context.Context) {
	for pause.For(ctx, j.renew/32) {
		if j.mesh.Current() == nil {
			j.elect(ctx)
		}
	}
}

// elect returns when a term has ended or the replica is no longer current.
func (j *job) elect(ctx context.Context) {
	ctx, end := context.WithCancel(ctx)
	// The lock is given up only after the last write.
	electing, resign := context.WithCancel(klog.NewContext(context.WithoutCancel(ctx), klog.Logger{})) // the job logs for it
	won := make(chan context.Context, 1)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer resign()
	defer end()
	wg.Go(func() {
		leaderelection.RunOrDie(electing, leaderelection.LeaderElectionConfig{
			Lock: watchedLock{j.lock, j}, LeaseDuration: 4 * j.renew, RenewDeadline: 2 * j.renew, RetryPeriod: j.renew, ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(leading context.Context) { won <- leading }, OnStoppedLeading: end},
		})
	})
	wg.Go(func() {
		for pause.For(ctx, j.renew/8) {
			if j.mesh.Current() != nil {
				end()
			}
		}
	})
	select {
	case leading := <-won:
		defer context.AfterFunc(leading, end)()
		j.lead(ctx, end)
	case <-ctx.Done():
	}
}

// A watchedLock tells its job what the elector finds.
type watchedLock struct {
	lock
	job *job
}

func (l watchedLock) Get(ctx context.Context) (*record, []byte, error) {
	r, raw, err := l.lock.Get(ctx)
	if err == nil && r.HolderIdentity != l.Identity() {
		l.job.withTerm(func(t *term) { t.end() })
	}
	// A lock that is absent or free is written next, and that may be what fails.
	if !apierrors.IsNotFound(err) && (err != nil || r.HolderIdentity != "") {
		return r, raw, l.job.noteLock(ctx, err)
	}
	return r, raw, err
}

func (l watchedLock) Create(ctx context.Context, r record) error {
	return l.job.noteLock(ctx, l.lock.Create(ctx, r))
}

func (l watchedLock) Update(ctx context.Context, r record) error {
	return l.job.noteLock(ctx, l.lock.Update(ctx, r))
}

func (j *job) noteLock(ctx context.Context, err error) error {
	if ctx.Err() != nil || lostRace(err) {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lockErr = err
	return err
}

func lostRace(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

func (j *job) lead(ctx context.Context, end context.CancelFunc) {
	t := &term{
		job: j, began: time.Now(), end: end, limiter: rate.NewLimiter(writeRate, writeBurst),
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[fact.Key](minRetry, maxRetry)),
	}
	context.AfterFunc(ctx, t.queue.ShutDown)
	// What the last holder wrote must have arrived first.
	if j.mesh.Confirm(ctx, t.began) != nil {
		return
	}
	j.log.Info("leading", "lock", j.lock.Describe())
	defer j.log.Info("no longer leading", "lock", j.lock.Describe())
	j.setTerm(t)
	defer j.setTerm(nil)
	j.addAll()
	for {
		key, _ := t.queue.Get()
		if ctx.Err() != nil {
			return
		}
		if err := j.sync(ctx, t, key); ctx.Err() == nil {
			t.finish(key, err)
		}
	}
}

func (t *term) finish(key fact.Key, err error) {
	defer t.queue.Done(key)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil || lostRace(err) || apierrors.IsNotFound(err) { // the watch will bring what came first
		t.queue.Forget(key)
		delete(t.failing, key)
		return
	}
	t.failing[key] = err
	t.failures++
	t.queue.AddRateLimited(key)
}

var errLockLost = errors.New("the lock has another holder")

// write calls send in its turn, if the lock is still held. An istiod may seize it at any time.
func (t *term) write(ctx context.Context, send func() error) error {
	if err := t.limiter.Wait(ctx); err != nil {
		return err
	}
	switch holder, err := t.lock.holder(ctx); {
	case err != nil && !apierrors.IsNotFound(err):
		return err
	case holder != t.lock.Identity():
		t.end()
		return errLockLost
	}
	if err := send(); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.writes++
	return nil
}

func (j *job) setTerm(t *term) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.term, j.failing = t, map[fact.Key]error{}
}

func (j *job) withTerm(f func(*term)) {
	j.mu.Lock()
	t := j.term
	j.mu.Unlock()
	if t != nil {
		f(t)
	}
}

// add has objects checked, if the lock is held.
func (j *job) add(keys ...fact.Key) {
	j.withTerm(func(t *term) {
		for _, key := range keys {
			t.queue.Add(key)
		}
	})
}

func (j *job) addAll() { j.withTerm(func(*term) { j.add(j.all()...) }) }

func (j *job) stats() Stats {
	j.mu.Lock()
	defer j.mu.Unlock()
	return Stats{j.name, j.term != nil, j.writes, j.failures}
}

func (j *job) findings() (findings []fact.Finding) {
	j.mu.Lock()
	defer j.mu.Unlock()
	report := func(object, effect string) {
		findings = append(findings, fact.Finding{
			Code: CodeFailing, Object: object, Effect: effect, Fix: "Remove the cause, such as a missing permission. The replica tries again by itself.",
		})
	}
	if j.lockErr != nil {
		report(j.lock.Describe(), fmt.Sprintf("This lock cannot be taken, so this replica writes no %s: %v", j.name, j.lockErr))
	}
	var first fact.Key
	for key := range j.failing {
		if first.Kind == "" || key.Compare(first) < 0 {
			first = key
		}
	}
	if err := j.failing[first]; err != nil {
		report(first.String(), fmt.Sprintf("Its %s cannot be written, nor those of %d other objects: %v", j.name, len(j.failing)-1, err))
	}
	return findings
}
