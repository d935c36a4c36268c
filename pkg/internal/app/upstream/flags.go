package upstream

import (
	"flag"
	"sync"

	"github.com/spf13/pflag"
	"go.etcd.io/etcd/server/v3/embed"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/cli/globalflag"
	"k8s.io/component-base/logs"
	apiserveroptions "k8s.io/kubernetes/cmd/kube-apiserver/app/options"
	controllermanager "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	proxy "k8s.io/kubernetes/cmd/kube-proxy/app"
	scheduler "k8s.io/kubernetes/cmd/kube-scheduler/app"
	kubeletoptions "k8s.io/kubernetes/cmd/kubelet/app/options"
)

// Flags returns a function that lists a component's flags, each with whether it may stand without a value. It builds a
// component's flag set once, and only when asked for it.
func Flags() func(program string) map[string]bool {
	sets := map[string]func(*pflag.FlagSet){
		// Its command would take over the process's signals.
		"kube-apiserver": func(all *pflag.FlagSet) {
			for _, set := range apiserveroptions.NewServerRunOptions().Flags().FlagSets {
				all.AddFlagSet(set)
			}
			globalflag.AddGlobalFlags(all, "", logs.SkipLoggingConfigurationFlags())
		},
		"kube-controller-manager": func(all *pflag.FlagSet) { all.AddFlagSet(controllermanager.NewControllerManagerCommand().Flags()) },
		"kube-scheduler":          func(all *pflag.FlagSet) { all.AddFlagSet(scheduler.NewSchedulerCommand().Flags()) },
		"kube-proxy":              func(all *pflag.FlagSet) { all.AddFlagSet(proxy.NewProxyCommand().Flags()) },
		// Its command keeps the flags to itself.
		"kubelet": func(all *pflag.FlagSet) {
			defaults, _ := kubeletoptions.NewKubeletConfiguration() // it fails only if its own types do not convert
			kubeletoptions.NewKubeletFlags().AddFlags(all)
			kubeletoptions.AddKubeletConfigFlags(all, defaults)
			kubeletoptions.AddGlobalFlags(all)
		},
		"etcd": func(all *pflag.FlagSet) {
			set := flag.NewFlagSet("", flag.ContinueOnError)
			embed.NewConfig().AddFlags(set)
			// Its main function adds these.
			for _, name := range []string{"config-file", "discovery-fallback", "initial-cluster-state", "v2-deprecation"} {
				set.String(name, "", "")
			}
			all.AddGoFlagSet(set)
		},
	}
	var mu sync.Mutex
	known := map[string]map[string]bool{}
	return func(program string) map[string]bool {
		mu.Lock()
		defer mu.Unlock()
		if known[program] == nil {
			all := pflag.NewFlagSet(program, pflag.ContinueOnError)
			all.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
			sets[program](all)
			known[program] = map[string]bool{}
			all.VisitAll(func(f *pflag.Flag) { known[program][f.Name] = f.NoOptDefVal != "" })
		}
		return known[program]
	}
}
