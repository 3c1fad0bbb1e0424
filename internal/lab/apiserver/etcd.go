package apiserver

import "context"

func (s *Server) startEtcd(ctx context.Context) (err error) {
	client, peer := s.EtcdURL(), "http://"+s.peerAddr
	s.etcd, err = launch(s.etcdBin, s.path("etcd.log"),
		"--data-dir="+s.path("etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+client, "--advertise-client-urls="+client,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer,
		"--heartbeat-interval=20", "--election-timeout=200")
	if err != nil {
		return err
	}
	return s.etcd.AwaitURL(ctx, client+"/health")
}

// EtcdURL returns where etcd serves clients.
func (s *Server) EtcdURL() string { return "http://" + s.etcdAddr }

// RestartEtcd kills etcd, calls whileStopped with its data folder, and starts it again.
func (s *Server) RestartEtcd(ctx context.Context, whileStopped func(dataDir string) error) error {
	s.etcd.Stop()
	if err := whileStopped(s.path("etcd")); err != nil {
		return err
	}
	return s.startEtcd(ctx)
}
