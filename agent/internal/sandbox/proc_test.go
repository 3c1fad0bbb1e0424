package sandbox

import (
	"strings"
	"testing"
)

func TestParseCgroup(t *testing.T) {
	const (
		uid    = "2c48913c-b29f-11e7-9350-020968147796"
		static = "9bca8d63d5fa610783847915bcff0ecc"
	)
	expand := strings.NewReplacer("UID", uid, "U_ID", strings.ReplaceAll(uid, "-", "_"), "HASH", static, "CTR", strings.Repeat("ab", 32))
	for text, want := range map[string]string{
		"0::/kubepods/burstable/podUID/CTR": uid,
		"0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice/cri-containerd-CTR.scope": uid,
		"0::/kubepods.slice/kubepods-podU_ID.slice/crio-CTR.scope/container":                                    uid,
		"0::/system.slice/containerd.service/kubepods-besteffort-podU_ID.slice:cri-containerd:CTR":              uid,
		"0::/../../podUID/CTR": uid,
		"0::/../../kubelet-kubepods-podU_ID.slice/docker-CTR.scope":                  uid,
		"0::/kubepods/podHASH/CTR/docker/CTR/kubepods/podUID/CTR":                    uid,
		"2:cpu:/kubepods/podUID/CTR\n1:name=systemd:/kubepods/podUID/CTR/init\n0::/": uid,
		"0::/kubepods/podHASH/CTR":                                                   static,
		"0::/kubepods.slice/kubepods-podHASH.slice/crio-CTR.scope":                   static,
		"2:cpu:/kubepods/podUID/CTR\n1:pids:/kubepods/podHASH/CTR":                   "",
		"2:cpu:/kubepods/podUID/CTR\n1:pids:/kubepods/podUID/other":                  "",
		"0::/kubepods/podUID":   "",
		"0::/tripodUID/CTR":     "",
		"0::/../crio-CTR.scope": "",
		"":                      "",
	} {
		if got := parseCgroup(expand.Replace(text)); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
