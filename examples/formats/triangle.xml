<?xml version="1.0" encoding="UTF-8"?>
<network xmlns="http://sndlib.zib.de/network" version="1.0">
 <meta><unit>MBITPERSEC</unit></meta>
 <networkStructure>
  <nodes coordinatesType="geographical">
   <node id="West"><coordinates><x>0.0</x><y>0.0</y></coordinates></node>
   <node id="East"><coordinates><x>1.5</x><y>0.0</y></coordinates></node>
   <node id="North"><coordinates><x>0.0</x><y>1.5</y></coordinates></node>
  </nodes>
  <links>
   <link id="L1">
    <source>West</source><target>East</target>
    <preInstalledModule><capacity>1000.0</capacity><cost>0.0</cost></preInstalledModule>
    <additionalModules>
     <addModule><capacity>2500.0</capacity><cost>40.0</cost></addModule>
    </additionalModules>
   </link>
   <link id="L2">
    <source>West</source><target>North</target>
    <preInstalledModule><capacity>1000.0</capacity><cost>0.0</cost></preInstalledModule>
   </link>
   <link id="L3">
    <source>East</source><target>North</target>
    <preInstalledModule><capacity>400.0</capacity><cost>0.0</cost></preInstalledModule>
   </link>
  </links>
 </networkStructure>
 <demands>
  <demand id="D1"><source>West</source><target>East</target><demandValue>600</demandValue></demand>
  <demand id="D2"><source>North</source><target>East</target><demandValue>250</demandValue></demand>
 </demands>
</network>
